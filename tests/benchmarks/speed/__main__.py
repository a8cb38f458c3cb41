"""Print the ratios of docs/reference/performance.md, from one run. Needs the extra `test`.

python -m tests.benchmarks.speed [PART ...]
"""

import os
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

from tests.benchmarks.speed import evaluations, looks, memory, runs, seals, serving

MODULES = (runs, looks, serving, seals, memory, evaluations)
PARTS = {part.__name__: part for module in MODULES for part in module.PARTS}


def main(names):
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"There is no part {min(unknown)!r}. The parts are: {' '.join(PARTS)}")
    warnings.simplefilter("ignore")
    for variable in ("GUARD_LEDGER", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(variable, None)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[3])
    print("| work | measured | ratio | goal |\n|---|---|---|---|")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            Path("pyproject.toml").touch()
            os.environ["GUARD_STATE_DIR"] = f"{folder}/state"
            PARTS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
