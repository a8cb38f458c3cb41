"""Climbs a test set by a majority vote of lucky guesses, through the public interface.

Run as `python -m tests.benchmarks.simulate_boosting`. It exits with 1 if the report vouches for
the result, whose true accuracy is 0.5.
"""

import os
import sys
import tempfile

import numpy as np

import holdout_guard as hg
from tests.cases import quietly


def boosted(rows, submissions, seed=0):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(rows + 200, 2)), random.integers(2, size=rows + 200)
    study = hg.seal("boosting", X, y, test_size=rows, policy="counted", goal=0.52)
    guesses = random.integers(2, size=(submissions, rows))
    with quietly():
        lucky = [guess for guess in guesses if study.test.score(guess).score >= 0.5]
        study.test.score(np.mean(lucky, axis=0) > 0.5, run="vote")
    return study.report()


def vouches(report):
    record = report.to_dict()
    return (
        "used up" not in record["estimate"]["stamp"]
        or record["holdouts"][0]["best"]["lower_bound"] is not None
        or any(record["verdicts"].values())
        or "chosen-on-test" not in [finding["code"] for finding in record["findings"]]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GUARD_LEDGER=f"{folder}/ledger.db", GUARD_STATE_DIR=folder)
        report = boosted(4000, 400)
    print(str(report).partition("The estimate in full")[0])
    sys.exit(vouches(report))
