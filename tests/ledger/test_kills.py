import json
import os
import sys

import pytest

from tests.processes import run_python

KILLS = int(os.environ.get("GUARD_TEST_KILLS", "18"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare an import for each kill")
def test_a_kill_at_any_moment_loses_nothing_acknowledged_and_hides_no_look(store):
    hit = json.loads(run_python("-m", "tests.ledger.kills", KILLS).stdout)
    print("Kills by the phase that they hit:", hit)
    assert sum(count for phase, count in hit.items() if phase != "end") == KILLS
