import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KILLS = int(os.environ.get("GUARD_TEST_KILLS", "18"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare an import for each kill")
def test_a_kill_at_any_moment_loses_nothing_acknowledged_and_hides_no_look(store, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    command = [sys.executable, "-m", "tests.ledger.kills", str(KILLS)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    hit = json.loads(done.stdout)
    print("Kills by the phase that they hit:", hit)
    assert sum(count for phase, count in hit.items() if phase != "end") == KILLS
