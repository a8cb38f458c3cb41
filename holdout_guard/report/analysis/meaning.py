"""The estimate in a manager's words: what its number means, and what it gains over the baseline."""

from holdout_guard.report.analysis import contests
from holdout_guard.report.summary import Estimate, StudySummary
from holdout_guard.text import number

_RIGHT = "{percent} of the predictions were right"
_MEANINGS = {
    **dict.fromkeys(("accuracy", "recall_weighted"), _RIGHT),
    **dict.fromkeys(("precision_micro", "recall_micro", "f1_micro"), _RIGHT),
    **dict.fromkeys(
        ("balanced_accuracy", "recall_macro"), "On average, {percent} of each class was recognised"
    ),
    "exact_match": "{percent} of the answers matched a reference",
    "precision": "Of the rows predicted as {positive}, {percent} really were",
    "recall": "Of the rows of {positive}, {percent} were found",
    "specificity": "Of the rows outside {positive}, {percent} were recognised as such",
    "f1": "F1 is 1 if all rows of {positive} are found with no false alarm, and 0 if none is",
    **dict.fromkeys(
        ("f1_macro", "f1_weighted"),
        "F1 is 1 if each class is found without a false alarm, and 0 if none is found",
    ),
    **dict.fromkeys(
        ("precision_macro", "precision_weighted"),
        "On average over the classes, {percent} of the predictions of a class were right",
    ),
    "roc_auc": "The model ranks {percent} of the pairs from both classes rightly, and chance 50%",
    "roc_auc_ovr": "The model ranks a class's row above another row {percent} of the time",
    "average_precision": "It is 1 if the rows of {positive} are ranked above all other rows",
    "log_loss": "It is 0 for sure and right probabilities, and grows with each confident mistake",
    "brier_score": "It is the mean squared error of the probabilities, and 0 is perfect",
    "calibration_error": "It is how far the probabilities are from the observed rates, on average",
    "matthews_corrcoef": "It is 1 for perfect predictions, and 0 for guessing",
    "total_cost": "It is what all these predictions cost together, in the units of the costs",
    "mean_cost": "It is what a prediction costs on average, in the units of the costs",
    "mae": "It is the average error of a prediction, in the units of {target}",
    "rmse": "It is a typical error in the units of {target}, with large errors counting more",
    "mse": "It is the average squared error, in the squared units of {target}",
    "r2": "It is 1 for perfect predictions of {target}, and 0 for always predicting the mean",
}
_SINGLE_OUTPUT_TASKS = ("binary", "multiclass", "regression", "freeform")


def meaning(summary: StudySummary, estimate: Estimate) -> str | None:
    """Say what the score means and which units it has.

    Return None unless a built-in metric of one output gave the score. The name of a user's metric,
    or of a score that was only reported, does not say how it was computed.
    """
    rules = summary.rules
    is_built_in = not rules.custom and not estimate.scores.self_reported
    if not is_built_in or summary.task not in _SINGLE_OUTPUT_TASKS or rules.metric not in _MEANINGS:
        return None
    column = summary.sealed.version.columns.target
    sentence = _MEANINGS[rules.metric].format(
        percent=f"{estimate.score:.1%}",
        positive=f"class {rules.positive_label!r}",
        target="the target" if column is None else f'"{column}"',
    )
    return sentence + (", by weight." if rules.weights and "%" in sentence else ".")


def gain(summary: StudySummary, estimate: Estimate) -> str | None:
    """Compare the score with the baseline's. Return None where the two cannot be compared."""
    baseline, submission = estimate.scores.baseline, estimate.look.submission
    picked = contests.of_estimate(summary)
    if baseline is None or (picked and picked.on_ladder):
        return None
    if submission and submission.baseline_excess_rows:
        return None
    name = f"the baseline ({baseline.name})" if baseline.name else "the best constant prediction"
    lead = summary.rules.oriented(estimate.score - baseline.score)
    if number(estimate.score) == number(baseline.score):
        return f"The score is about that of {name}."
    comparison = f"{number(abs(lead))} {'better' if lead > 0 else 'worse'}"
    sentence = f"The score is {comparison} than {name}, which gets {number(baseline.score)}."
    if lead < 0 and not baseline.name and summary.task == "regression":
        return (
            f"{sentence} A model must beat two constants: the best one for the training rows, and "
            "the best one in hindsight for the scored rows."
        )
    return sentence
