"""The report, in the order of a reader's questions."""

from holdout_guard.audit.case import Case
from holdout_guard.history import HoldoutState, Look
from holdout_guard.phrases import capitalised, counted, headline, moment, number, title
from holdout_guard.policy import describe
from holdout_guard.report import run_pages, scores
from holdout_guard.report.document import Block, Heading, Items, Paragraph, Table
from holdout_guard.report.model import ReportModel

_MOST_RUNS, _MOST_LOOKS = 15, 30
_ANSWERS = {True: "Yes.", False: "No.", None: "Unknown."}


def blocks(model: ReportModel) -> list[Block]:
    case = model.case
    page: list[Block] = [Heading(_title(case), level=1), *_estimate(model)]
    if case.estimate:
        questions = {
            "Agrees with CV?": model.verdicts.agrees_with_cv,
            "Beats the baseline?": model.verdicts.beats_baseline,
            "Meets the goal?": model.verdicts.meets_goal,
        }
        page.append(
            Items([(q, f"{_ANSWERS[v.answer]} {v.evidence}") for q, v in questions.items()])
        )
    if (tracker := case.sealed.tracker) and tracker.uncounted:
        text = f"{', '.join(tracker.uncounted)}. If any is a test score, the count is higher."
        page.append(Items([("Not counted:", text)]))
    page.append(Items([("Next:", model.next_step)]))
    if model.findings:
        items = [(f"{f.severity} {f.code}:", f.message) for f in model.findings]
        page += [Heading("Findings"), Items(items)]
    page += [Heading("Holdouts"), _holdout_table(model)]
    for row in model.holdouts:
        if row.price:
            page += [
                Heading(f"The price of reusing the {title(row.state.spec)}"),
                Paragraph(row.price.text),
            ]
    if case.estimate:
        heading = Heading(f"The estimate in full. {case.stamp(case.estimate.holdout)}")
        page += [heading, *scores.blocks(case.estimate.scores, case.problem.positive)]
    if case.runs:
        page += run_pages.ranking_blocks(case, case.ranking, _MOST_RUNS)
    return [*page, *_looks(model), Heading("Receipt"), Paragraph(model.receipt)]


def status_blocks(model: ReportModel) -> list[Block]:
    case = model.case
    rows = counted(case.sealed.edition.train.rows, "training row")
    sizes = f"{rows}, {counted(len(case.runs), 'run')}."
    items = [*(("Stamp:", row.stamp) for row in model.holdouts), ("Next:", model.next_step)]
    return [Heading(_title(case), level=1), Paragraph(sizes), _holdout_table(model), Items(items)]


def _title(case: Case) -> str:
    problem = case.problem
    positive = "" if problem.positive is None else f", positive class {problem.positive_label!r}"
    return f'Study "{case.name}": {case.task or "imported"}, {problem.metric}{positive}'


def _holdout_table(model: ReportModel) -> Table:
    header = ("holdout", "rows", "policy", "looks", "earlier", "replays", "refusals")
    rows = []
    for row in model.holdouts:
        state = row.state
        counts = (state.count, row.earlier_looks, state.replays, state.refusals)
        policy = "retired" if state.retired else describe(state.policy)
        rows.append((state.spec.name, str(row.rows), policy, *map(str, counts)))
    return Table(header, rows, flexible=(0,))


def _estimate(model: ReportModel) -> list[Block]:
    case, estimate = model.case, model.case.estimate
    if estimate is None:
        return [
            Paragraph("No estimate yet.", strong=True),
            *_cv_winner(case),
            Items([("Stamp:", row.stamp) for row in model.holdouts]),
        ]
    source = f"From the {title(estimate.holdout.spec)}"
    if name := case.run_name(estimate.look):
        source += f', for the run "{name}"'
    source += ", since refitted." if estimate.refitted else "."
    items = [
        ("Estimate:", f"{headline(case.problem, estimate.scores)}. {source}"),
        ("Stamp:", case.stamp(estimate.holdout)),
    ]
    items += [("Also:", row.stamp) for row in model.holdouts if row.state is not estimate.holdout]
    return [Items(items)]


def _cv_winner(case: Case) -> list[Block]:
    winner, metric = case.ranking.winner, case.ranking.metric
    if winner is None:
        return []
    cv = winner.cv[metric]
    text = f'The CV winner is "{winner.name}", with a CV score of {number(cv.mean)} ({metric}).'
    if optimism := case.cv_optimism:
        corrected = cv.mean - (optimism if cv.higher_is_better else -optimism)
        text += f" Corrected for having been chosen, that is {number(corrected)}."
    return [Paragraph(f"{text} A CV score chooses a model; it is no test score.")]


def _looks(model: ReportModel) -> list[Block]:
    if not model.looks:
        return []
    hidden = len(model.looks) - _MOST_LOOKS
    shown = model.looks if hidden <= 0 else [model.looks[0], *model.looks[hidden + 1 :]]
    page: list[Block] = [Heading("Looks"), Items([_look(model.case, *pair) for pair in shown])]
    if hidden > 0:
        page.append(Paragraph(f"{capitalised(counted(hidden, 'look'))} more: see the JSON format."))
    return page


def _look(case: Case, state: HoldoutState, look: Look) -> tuple[str, str]:
    event, metric = look.event, case.problem.metric
    numbers = f"{look.number}" + (f" to {look.number + event.count - 1}" if event.count > 1 else "")
    facts: list[str] = [event.kind]
    if (shown := look.scores(case.problem)) and metric in shown.metrics:
        facts.append(f"{metric} {number(shown.metrics[metric])}")
    if name := case.run_name(look):
        facts.append(f'run "{name}"')
    if look.study != case.name:
        facts.append(f'through the study "{look.study}"')
    facts.append(f"by {look.who} at {moment(look.at)}")
    reason = f": {event.reason}" if event.reason else ""
    return f"{state.spec.name} {numbers}:", ", ".join(facts) + reason
