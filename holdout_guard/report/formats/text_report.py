"""A report as plain text and as Markdown. Both are made from the same list of blocks."""

from collections.abc import Iterable, Sequence

from holdout_guard.report import text
from holdout_guard.report.formats import phrases
from holdout_guard.report.formats.candidate_tables import candidate_blocks
from holdout_guard.report.formats.run_settings import varied_within_names
from holdout_guard.report.formats.score_tables import score_blocks
from holdout_guard.report.model import comparison, slices
from holdout_guard.report.model.report_data import HoldoutData, RankingData, ReportData
from holdout_guard.report.text import Block, Heading, Items, Paragraph, TableBlock
from holdout_guard.text import capitalised, counted, number

_MOST_RUNS = 15


def as_text(report: ReportData, *, colour: bool = False) -> str:
    """Return the report in 80 columns, for a terminal."""
    return text.as_text(_blocks(report), colour=colour)


def as_markdown(report: ReportData) -> str:
    return text.as_markdown(_blocks(report))


def _blocks(report: ReportData) -> list[Block]:
    """Lay out the report's sections in the order of a reader's questions."""
    page = _first_screen(report)
    if report.findings:
        page += [Heading("Findings"), Items(phrases.finding_items(report.findings))]
    if report.periods:
        page += [Heading("Periods"), Items(phrases.period_items(report))]
    page += _holdout_blocks(report)
    page += _estimate_blocks(report)
    if report.candidates:
        page.append(Heading(f"Candidates, ranked by {report.candidates.metric}"))
        page += candidate_blocks(report.candidates, _MOST_RUNS)
    elif report.ranking.runs:
        page += ranking_blocks(report.ranking, _MOST_RUNS)
    if report.comparisons:
        page += _comparison_blocks(report.comparisons)
    page += _look_blocks(report)
    page += phrases.access_blocks(report)
    if report.estimate:
        origin = phrases.origin_items(report.estimate)
        page += [Heading(phrases.ORIGIN_HEADING), Items(origin)]
    page += [Heading("Edition"), Paragraph(phrases.edition_line(report))]
    return [*page, Heading("Receipt"), Paragraph(report.receipt)]


def _first_screen(report: ReportData) -> list[Block]:
    """Lay out the top of the report, which does not grow with the number of looks or runs."""
    stamp = ("Stamp:", report.leading_holdout.stamp.text)
    page: list[Block] = [Heading(phrases.heading(report.study), level=1)]
    if estimate := report.estimate:
        lead = [("Estimate:", f"{estimate.headline}. {estimate.source}")]
        if estimate.in_plain_words:
            lead.append(("Meaning:", estimate.in_plain_words))
        page.append(Items([*lead, stamp]))
        if not report.candidates:
            page.append(Items(phrases.verdict_items(report)))
    else:
        page.append(Paragraph(phrases.NO_ESTIMATE, strong=True))
        if report.cv_winner:
            page.append(Paragraph(report.cv_winner))
        page.append(Items([stamp]))
    items = [("Findings:", phrases.tally(report.findings)), ("Next:", report.next_step)]
    if uncounted := phrases.uncounted(report.study):
        items.insert(0, ("Not counted:", uncounted))
    return [*page, Items(items)]


def _holdout_blocks(report: ReportData) -> list[Block]:
    page: list[Block] = [Heading("Holdouts"), holdout_table(report.holdouts.values())]
    if note := phrases.retirement_note(report.holdouts.values()):
        page.append(Paragraph(note))
    if others := phrases.other_stamps(report):
        page.append(Items([("Also:", stamp) for stamp in others]))
    for holdout in report.holdouts.values():
        if holdout.contest:
            page += [Heading(holdout.contest.title), Paragraph(holdout.contest.text)]
        if holdout.price and not holdout.only_contest_looks:
            title = f"The price of reusing the {holdout.title}"
            page += [Heading(title), Paragraph(holdout.price.text)]
    return page


def holdout_table(holdouts: Iterable[HoldoutData]) -> TableBlock:
    header = ("holdout", "rows", "policy", "looks", "earlier", "replays", "refusals")
    rows = []
    for holdout in holdouts:
        counts = (holdout.look_count, holdout.earlier_looks, holdout.replays, holdout.refusals)
        size = "unknown" if holdout.imported and not holdout.rows else str(holdout.rows)
        rows.append((holdout.name, size, holdout.policy_text, *map(str, counts)))
    return TableBlock(header, rows, flexible=(0,))


def _estimate_blocks(report: ReportData) -> list[Block]:
    if report.estimate is None:
        return []
    scores = report.estimate.scores
    page = [Heading("The estimate in full"), *score_blocks(scores, report.study.positive)]
    if scores.slices:
        page.append(Heading("Slices of the estimate"))
        page += slices.blocks(slices.as_dicts(scores.slices), report.study.metric)
    return page


def ranking_blocks(ranking: RankingData, limit: int | None = None) -> list[Block]:
    """Lay out the table of a ranking's first `limit` runs, with its notes."""
    runs = ranking.runs[:limit]
    settings = varied_within_names(runs)
    table = TableBlock(
        (
            "rank",
            "id",
            "run",
            ranking.score_title,
            *(("std", "folds") if ranking.method == "CV" else ("", "rows")),
            "",
        ),
        [phrases.ranking_cells(ranking, run, settings[run.id]) for run in runs],
        flexible=(2, 6),
    )
    page: list[Block] = [Heading(f"Runs, ranked by {ranking.method} {ranking.metric}"), table]
    if notes := phrases.ranking_notes(ranking, runs):
        page.append(Paragraph(notes))
    return page


def _comparison_blocks(comparisons: Sequence[comparison.Comparison]) -> list[Block]:
    header = ("run", "against", "on", "difference", "95% interval", "better")
    rows = [
        (
            each.a,
            each.b,
            each.source,
            number(each.difference),
            slices.interval_text(each.interval),
            comparison.better_run(each) or "not shown",
        )
        for each in comparisons
    ]
    metrics = " or ".join(dict.fromkeys(each.metric for each in comparisons))
    table = TableBlock(header, rows, flexible=(0, 1, 2, 5))
    page: list[Block] = [Heading(f"Comparisons of {metrics}"), table]
    if stamps := dict.fromkeys(each.stamp for each in comparisons if each.stamp):
        page.append(Items([("Stamp:", stamp) for stamp in stamps]))
    page += [Paragraph(comparison.headline(each)) for each in comparisons if each.interval_needs]
    return [*page, Paragraph(comparison.CAVEAT)]


def _look_blocks(report: ReportData) -> list[Block]:
    if not (items := phrases.look_items(report)):
        return []
    page: list[Block] = [Heading("Looks"), Items(items)]
    listed = sum(look.count for look in phrases.listed_looks(report))
    if hidden := sum(look.count for look in report.looks) - listed:
        page.append(Paragraph(f"{capitalised(counted(hidden, 'look'))} more: see the JSON format."))
    return page
