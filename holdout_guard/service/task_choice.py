"""Decides whether whole-number labels are classes or amounts, from the first model given."""

from holdout_guard.errors import Argument, BadInput
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.metrics.tasks import Multiclass
from holdout_guard.service.sealed_study import SealedStudy


def settle(study: SealedStudy, *, classes: bool) -> None:
    """Record the task of a study whose task was guessed. The split and the rows stay as they are.

    Raises:
        BadInput: If a classifier is given, and the study was sealed otherwise since it was opened.
    """
    rows = study.training.with_validation
    with study.write() as writer:
        history = writer.history()
        rules, latest = study.rules(history), history.seals[study.name][-1]
        if rules.task_origin != "guessed":
            return
        if (latest.split.id, latest.version) != (study.split, study.sealed.version):
            if not classes:
                return
            raise BadInput(
                f'"{study.name}" is scored as a regression, and this model is a classifier. The '
                "study was sealed again after this process opened it, so seal it once more, with ",
                Argument("task", "multiclass"),
                ".",
            )
        if latest.rules.task_origin == "guessed":  # Or else another process has settled it.
            if classes:
                request = RulesRequest(Multiclass.name, goal=rules.goal, weights=rules.weights)
                rules = request.first(rows)
            latest = latest.replace(rules=rules.replace(task_origin="model"))
            writer.append(latest)
    study.adopt(latest)
