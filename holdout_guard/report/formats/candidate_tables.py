"""The table of a question set's candidates, for the text formats and the HTML page."""

from holdout_guard.report.model.candidates import CandidateData, CandidatesData
from holdout_guard.report.text import Block, Paragraph, TableBlock
from holdout_guard.text import counted, number


def candidate_blocks(data: CandidatesData, limit: int) -> list[Block]:
    """Lay out the first `limit` candidates, followed by what the best score is worth."""
    notes = [data.text]
    if any(each.rank is None and each.remark for each in data.candidates[:limit]):
        notes.append(
            "A run marked - counts as a look, and its last column says why it has no rank."
        )
    if len(data.candidates) > limit:
        hidden = counted(len(data.candidates) - limit, "candidate")
        notes.append(f"`guard runs` lists {hidden} more.")
    blocks: list[Block] = [candidate_table(data, limit)] if data.candidates else []
    text = " ".join(filter(None, notes))
    return [*blocks, Paragraph(text)] if text else blocks


def candidate_table(data: CandidatesData, limit: int | None = None) -> TableBlock:
    header = ("rank", "look", "prompt and model", "rows", "score", "95% interval")
    return TableBlock(header, [_cells(each) for each in data.candidates[:limit]], flexible=(2, 5))


def _cells(candidate: CandidateData) -> tuple[str, ...]:
    is_like_best = candidate.against_best and not candidate.against_best.told_apart
    rank = "-" if candidate.rank is None else f"{candidate.rank}{' ~' if is_like_best else ''}"
    interval = candidate.interval
    ends = f"{number(interval.low)} to {number(interval.high)}" if interval else ""
    score = "" if candidate.score is None else number(candidate.score)
    rows = f"{candidate.questions:,}" if candidate.questions else ""
    # A narrow column cuts the name's end, so the prompt's hash goes first and the provider goes.
    model, _, prompt = candidate.name.partition(" prompt #")
    name = f"#{prompt} {model.rpartition('/')[2]}" if prompt else candidate.name
    return rank, str(candidate.look), name, rows, score, candidate.remark or ends
