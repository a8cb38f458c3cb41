import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from holdout_guard.cli import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test works in a project of its own, with a state folder of its own."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "pyproject.toml").touch()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("GUARD_LEDGER", raising=False)
    return folder


@pytest.fixture(scope="session")
def data_dir(request):
    """The folder of real data sets, which are not part of the repository."""
    folder = os.environ.get("GUARD_TEST_DATA")
    if not folder:
        pytest.skip("GUARD_TEST_DATA does not name a folder of real data sets")
    return request.config.invocation_params.dir / Path(folder)


@pytest.fixture
def guard():
    """Runs the command in this process, and holds it to the exit code."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
