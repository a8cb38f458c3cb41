"""Writes five small logs in Inspect's JSON format into the folder logs/, to try `guard import` on.

The model and its answers are made up, and Inspect need not be installed.
"""

import json
from pathlib import Path

RUNS = [
    # The prompt, the number of questions asked, and the questions that were answered wrongly.
    ("Answer the question.", 5, {1, 3}),
    ("Answer the question.", 40, set(range(1, 40, 2))),
    ("Be brief.", 40, set(range(0, 40, 4))),
    ("Think step by step.", 40, set(range(1, 40, 5))),
    ("You are an expert.", 40, set(range(2, 38, 4))),
]

Path("logs").mkdir(exist_ok=True)
for day, (prompt, asked, wrong) in enumerate(RUNS, start=1):
    samples = [
        {
            "id": number,
            "input": f"What is {number} plus 7?",
            "target": str(number + 7),
            "scores": {"match": {"value": "I" if number in wrong else "C"}},
        }
        for number in range(asked)
    ]
    accuracy = {"value": 1 - len(wrong) / asked}
    log = {
        "status": "success",
        "eval": {
            "task": "sums",
            "model": "mockllm/small-model",
            "created": f"2026-03-0{day}T09:00:00+00:00",
            "dataset": {"name": "sums", "samples": 40},
        },
        "plan": {"steps": [{"solver": "system_message", "params": {"template": prompt}}]},
        "results": {"scores": [{"name": "match", "metrics": {"accuracy": accuracy}}]},
        "samples": samples,
    }
    Path(f"logs/sums-{day}.json").write_text(json.dumps(log), encoding="utf-8")
