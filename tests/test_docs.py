import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_readmes_example_prints_what_it_says_however_often_it_runs(capsys):
    example = re.search(r"```python\n(.*?)```", page("README.md"), re.DOTALL)[1]
    for _ in range(2):
        exec(example, {})
        assert f"# {capsys.readouterr().out}" == example.splitlines(keepends=True)[-1]
