import pytest

from tests.cases import quietly
from tests.report import studies


@pytest.fixture(scope="session")
def report_of(tmp_path_factory):
    """A study's report by the name of its maker. Each is made once, in a project of its own."""
    reports = {}

    def report(name):
        if name not in reports:
            folder = tmp_path_factory.mktemp(name)
            (folder / "pyproject.toml").touch()
            with pytest.MonkeyPatch.context() as patch, quietly():
                patch.chdir(folder)
                patch.setenv("GUARD_STATE_DIR", str(folder / "state"))
                reports[name] = getattr(studies, name)().report()
        return reports[name]

    return report


@pytest.fixture(params=[make.__name__ for make in studies.ALL])
def report(request, report_of):
    return report_of(request.param)
