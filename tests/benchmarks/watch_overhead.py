"""What watching adds to a script of about a minute: python tests/benchmarks/watch_overhead.py

Each round starts the script twice at the same moment, plain and watched with a new ledger, so that
both meet the same load. It needs two cores and a system with wait4.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS, GOAL = 3, 0.05
SCRIPT = """
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report, f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.preprocessing import StandardScaler

X, y = make_classification(20_000, 20, n_informative=10, flip_y=0.1, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(pd.DataFrame(X), pd.Series(y), random_state=0)
scaler = StandardScaler()
X_train, X_test = scaler.fit_transform(X_train), scaler.transform(X_test)
grid = {"max_depth": [4, 8, None], "min_samples_leaf": [1, 10]}
search = GridSearchCV(RandomForestClassifier(55, random_state=0), grid, cv=3)
models = [LogisticRegression(), GradientBoostingClassifier(n_estimators=90, random_state=0)]
for model in models:
    print(cross_val_score(model, X_train, y_train, cv=3).mean())
for model in [*models, search]:
    model.fit(X_train, y_train)
    print(classification_report(y_test, model.predict(X_test)))
    proba = model.predict_proba(X_test)[:, 1]
    print(roc_auc_score(y_test, proba))
for threshold in (0.3, 0.4, 0.6, 0.7):
    print(f1_score(y_test, proba > threshold))
"""


def one_round():
    """CPU and wall seconds, plain and watched."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        settings = {"GUARD_STATE_DIR": folder, "GUARD_LEDGER": f"{folder}/ledger.db"}
        start, times = time.perf_counter(), {}
        processes = [
            subprocess.Popen(
                [sys.executable, *launcher, "train.py"],
                cwd=folder,
                env=os.environ | settings | {"OMP_NUM_THREADS": "1"},
                stdout=subprocess.DEVNULL,
            )
            for launcher in ([], ["-m", "holdout_guard", "watch"])
        ]
        for _ in processes:
            pid, status, usage = os.wait4(-1, 0)
            if status:
                sys.exit("The script failed.")
            times[pid] = usage.ru_utime + usage.ru_stime, time.perf_counter() - start
        return [times[process.pid] for process in processes]


if __name__ == "__main__":
    added = []
    for _ in range(ROUNDS):
        (cpu, wall), (watched_cpu, watched_wall) = one_round()
        added.append((watched_cpu / cpu - 1, watched_wall / wall - 1))
        print(f"CPU {cpu:.1f} s, watched {watched_cpu:.1f} s; ", end="")
        print(f"wall {wall:.1f} s, watched {watched_wall:.1f} s", flush=True)
    cpu, wall = map(statistics.median, zip(*added, strict=True))
    print(f"Median added: CPU {cpu:.1%}, wall {wall:.1%}. The goal is {GOAL:.0%}.")
    sys.exit(max(cpu, wall) > GOAL)
