import gc
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import holdout_guard as hg
from holdout_guard.cli import main
from holdout_guard.server.context import ServerState
from tests.servers import Served
from tests.stores import Store, in_new_schema


def pytest_configure():
    """Settings that the workers and every process that a test starts inherit."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("KERAS_BACKEND", "torch")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.pop("CI", None)  # For fixtures of a wider scope than `project`.
    if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**31:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")  # Commits wait for no disk.


def pytest_collection_finish():
    gc.freeze()  # Or each collection goes through all that was imported.
    gc.set_threshold(20_000)


def pytest_generate_tests(metafunc):
    if "either_backend" in metafunc.fixturenames:
        owner = metafunc.definition.get_closest_marker("owner")
        kinds = ["local"] if owner else ["local", "served"]
        metafunc.parametrize("either_backend", kinds, indirect=True)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test works in a project of its own, with a state folder of its own."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "pyproject.toml").touch()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("GUARD_LEDGER", raising=False)
    monkeypatch.delenv("GUARD_TOKEN", raising=False)
    monkeypatch.delenv("CI", raising=False)  # A test of what happens in CI sets it itself.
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


@pytest.fixture
def server():
    """An empty schema on the PostgreSQL server that GUARD_TEST_POSTGRES names."""
    if not (url := os.environ.get("GUARD_TEST_POSTGRES")):
        pytest.skip("GUARD_TEST_POSTGRES does not name a server")
    with in_new_schema(url) as store:
        yield store


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, project, monkeypatch):
    """Runs a test on both databases, with the ledger that GUARD_LEDGER names."""
    on_file = request.param == "sqlite"
    store = (
        Store(str(project / ".guard/ledger.db")) if on_file else request.getfixturevalue("server")
    )
    monkeypatch.setenv("GUARD_LEDGER", store.location)
    return store


@pytest.fixture
def served(project, monkeypatch):
    """A server on loopback for the test's ledger. It starts when it is first needed."""
    server = Served(project, monkeypatch)
    yield server
    server.stop()


@pytest.fixture
def either_backend(request, served, monkeypatch):
    """Runs a test as the owner and, unless it is marked `owner`, as a server's modeller."""
    if request.param == "served":
        seal, mask = hg.seal, ServerState.mask

        def same_in_every_ledger(*arguments):
            """Fix the secret order, so that a test's folds and scores repeat."""
            return replace(mask(*arguments), secret=b"fixed", scope="fixed")

        def seal_and_load(name, *arguments, **options):
            seal(name, *arguments, **options | {"ledger": served.ledger})
            served.act_as("ada")
            metric = options.get("metric")
            return hg.load(name, metric=None if isinstance(metric, str) else metric)

        monkeypatch.setattr(hg, "seal", seal_and_load)
        monkeypatch.setattr(ServerState, "mask", same_in_every_ledger)
    return request.param
