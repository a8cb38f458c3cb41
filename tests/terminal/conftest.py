import warnings

import pytest


@pytest.fixture
def guard(guard):
    """Adds `said`: standard error with the warnings, in whichever way they were given."""

    def run(*arguments, code=0):
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            result = guard(*arguments, code=code)
        result.said = result.stderr + "".join(f"{w.message}\n" for w in heard)
        return result

    return run
