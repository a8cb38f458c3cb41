"""Tasks, metrics and the statistics of scores.

Nothing here reads a database.

Start at `metric.py`, the interface of every metric, and at `tasks/base.py`. `builtin/` and
`custom.py` implement metrics, `uncertainty/` has the confidence intervals, and `analysis/` compares
scores. docs/explanation/statistics.md leads to each method and its simulated behaviour.
"""
