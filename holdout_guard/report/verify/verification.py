"""Checks against a ledger: whether it is intact, and a receipt or a report true and current."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from holdout_guard.ledger.history import History
from holdout_guard.ledger.runs import RunBook
from holdout_guard.ledger.stamp import headline
from holdout_guard.ledger.storage import signing_keys, witness
from holdout_guard.ledger.storage.codec import Receipt
from holdout_guard.ledger.storage.integrity import (
    Inspection,
    Soundness,
    examine,
    outgrew_format,
)
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.report.analysis.findings import findings
from holdout_guard.report.analysis.sentences import source
from holdout_guard.report.formats import phrases
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.verify import claims
from holdout_guard.report.verify.saved import LAST_UNSIGNED_EDITION, SavedReport, read
from holdout_guard.text import counted

NEW_REPORT = "Ask for a new report, or save one with `guard report -o FILE`."
_MOST_OPEN_RUNS = 8


@dataclass(frozen=True)
class ReceiptCheck:
    """What was found about a receipt and its report. None stands for what was not checked."""

    receipt: Receipt
    issued: bool
    sentences: tuple[str, ...]
    study: str | None = None
    edition: int | None = None
    true: bool | None = None
    verbatim: bool | None = None
    stale: bool | None = None
    looks_since: int | None = None

    def saying(self, *sentences: str, **changes: Any) -> "ReceiptCheck":
        """Return a copy with these sentences added and these fields changed."""
        return replace(self, sentences=(*self.sentences, *sentences), **changes)


@dataclass(frozen=True)
class Verified:
    """The outcome of `guard verify`, as the command prints it and the server sends it."""

    passed: bool
    paragraphs: list[str]
    details: dict[str, Any]


SummaryReader = Callable[[Reader, Ledger, str], StudySummary]
"""Makes a study's summary, as whoever saved the report saw it."""


@dataclass(frozen=True)
class Verification:
    """All that `guard verify` found."""

    soundness: Soundness
    sentences: list[str]
    check: ReceiptCheck | None = None

    @property
    def passed(self) -> bool:
        check = self.check
        holds = not check or (check.issued and check.true is not False and not check.stale)
        return holds and not self.soundness.faults

    def as_json(self) -> dict[str, Any]:
        keys = ("issued", "study", "edition", "true", "verbatim", "stale", "looks_since")
        check = self.check
        return {
            "passed": self.passed,
            "events": len(self.soundness.inspection.hashes),
            "witnessed": self.soundness.witnessed,
            "faults": [asdict(fault) for fault in self.soundness.faults],
            "receipt": check
            and {"receipt": str(check.receipt)} | {key: getattr(check, key) for key in keys},
            "message": " ".join(self.sentences),
        }

    def outcome(self) -> Verified:
        check, verified = self.check, "Verified."
        if check and check.edition is not None and check.edition <= LAST_UNSIGNED_EDITION:
            verified = "Verified, for its scores and counts only."
        paragraphs = [*self.sentences, verified if self.passed else "FAILED."]
        return Verified(self.passed, paragraphs, self.as_json())


def claimed(claim: str | None) -> tuple[Receipt | None, SavedReport | None]:
    """Parse the argument of `guard verify`, which is a receipt or the path of a saved report.

    Return the receipt, and the report if there is one.
    """
    receipt = Receipt.last_in(claim or "")
    if claim is None or str(receipt) == claim.strip().lower():
        return receipt, None
    saved = read(Path(claim))
    return saved.receipt, saved


def verify(
    place: Place,
    receipt: Receipt | None,
    saved: SavedReport | None,
    through: SummaryReader = StudySummary.through,
    only: Collection[str] | None = None,
) -> Verification:
    """Check the ledger, and then the receipt and the saved report if they are given.

    `through` reads a study as the report's author saw it. `only` limits the check to these studies.
    """
    soundness = examine(place)
    sentences, inspection = _about_the_ledger(soundness), soundness.inspection
    if receipt is None:
        return Verification(soundness, sentences)
    ledger = Ledger.find(place) if inspection.hashes and not inspection.faults else None
    if ledger is None:
        refusal = "A ledger in this state cannot vouch for a receipt."
        return Verification(soundness, [*sentences, refusal])
    check = _judge(ledger, inspection, receipt, saved, through, only)
    return Verification(soundness, [*sentences, " ".join(check.sentences)], check)


def _about_the_ledger(found: Soundness) -> list[str]:
    """Return a sentence for each fault and a way on, or one that says that the ledger is intact."""
    if found.faults:
        faults = [f"The ledger is not as it was written: {fault.text}." for fault in found.faults]
        return [*faults, "If there is an intact copy or backup of it, name that with --ledger."]
    events = len(found.inspection.hashes)
    witnessed = (
        f"A witness file, the second record of its looks, confirms it up to event "
        f"{found.witnessed}."
        if found.witnessed
        else "No witness file, the second record of its looks, was found for it. So only a later "
        "report could show that this ledger is an old copy, or has lost its last events."
    )
    intact = (
        f"The ledger is intact: the chain of {counted(events, 'event')} holds, and its stored rows "
        "match their hashes."
    )
    return [" ".join((intact, witnessed, *found.notes))]


def _judge(
    ledger: Ledger,
    inspection: Inspection,
    receipt: Receipt,
    saved: SavedReport | None,
    through: SummaryReader,
    only: Collection[str] | None,
) -> ReceiptCheck:
    """Check that the ledger issued the receipt, that the report was true, and that it still is."""
    whole_hash = saved.signature.statement.facts.chain_hash if saved and saved.signature else None
    if why := _why_not_issued(inspection, receipt, whole_hash):
        advice = "Name a current copy of the author's ledger with --ledger."
        return ReceiptCheck(
            receipt, False, (f"This ledger did not issue the receipt: {why}.", advice)
        )
    check = ReceiptCheck(receipt, True, (f"This ledger issued the receipt {receipt}.",))
    with ledger.read_as_of(receipt.seq, []) as reader:
        names = [name for name in reader.history().seals if not saved or saved.is_about(name)]
        names = [name for name in names if only is None or name in only]
        studies = [through(reader, ledger, name) for name in names]
        backdated = saved is not None and _is_backdated(saved, reader)
    if saved and not studies:
        sentence = "The report is false: it is about no study that the ledger held then."
        return check.saying(sentence, true=False)
    if backdated:
        sentence = (
            "The report is false: it lacks the edition that every report of that ledger has. The "
            "release that it claims to be from could not have read the ledger as it was then."
        )
        return check.saying(sentence, study=names[-1], true=False, verbatim=False)
    if saved:
        candidates = _possible_summaries(ledger, inspection.history, receipt, names[-1], through)
        trusted = saved.key_is_trusted or bool(
            saved.signature
            and saved.signature.key in signing_keys.known_fingerprints(ledger.place, receipt.ledger)
        )
        check, summary = _with_truth(check, replace(saved, key_is_trusted=trusted), candidates)
        studies = [summary]
    with ledger.read() as reader:
        today = [through(reader, ledger, then.name) for then in studies]
    return _with_age(check, studies, today)


def _is_backdated(saved: SavedReport, reader: Reader) -> bool:
    """Return whether the report claims an unsigned edition that is older than the ledger's events.

    Editions 1 and 2 came with formats 0001 and 0002, and a release refuses a later format.
    """
    return saved.edition <= LAST_UNSIGNED_EDITION and outgrew_format(reader, saved.edition)


def _why_not_issued(inspection: Inspection, receipt: Receipt, whole_hash: str | None) -> str | None:
    """Return why this ledger cannot have issued the receipt, or None if it did."""
    if receipt.ledger != inspection.history.ledger:
        return f"it is of the ledger {receipt.ledger}, and this is {inspection.history.ledger}"
    if receipt.seq > len(inspection.hashes):
        return (
            f"it is for event {receipt.seq}, and the ledger ends at {len(inspection.hashes)}. "
            "This is an old copy, or its tail was cut"
        )
    stored = inspection.hashes[receipt.seq - 1] if receipt.seq else ""
    if stored[:16] != receipt.hash or whole_hash not in (None, stored):
        return f"event {receipt.seq} has another hash. The receipt or the history was changed"
    return None


def _possible_summaries(
    ledger: Ledger, history: History, receipt: Receipt, study: str, through: SummaryReader
) -> Iterator[StudySummary]:
    """Yield each summary that the study could have had when the receipt was issued.

    A report rests on two things that the events do not record: which looks only a witness file knew
    at the time, and which open runs had lost their process. Each plausible combination is tried.
    """
    lines = [line for line in witness.read(ledger.place) if line.ledger != history.ledger]
    with ledger.read_as_of(receipt.seq, []) as reader:
        lost = witness.missing_lines(reader.history(), lines)
        context = witness.context_lines(reader.history(), lines)
    for known in range(len(lost) + 1):
        with ledger.read_as_of(receipt.seq, [*context, *lost[:known]]) as reader:
            summary = through(reader, ledger, study)
            entries = [entry for entry in reader.entries_about(study) if entry.run]
        yield summary
        runs = RunBook().after(entries).runs
        open_runs = [run for run in runs.values() if run.status == "running"]
        for alive in sorted({*range(len(open_runs))[:_MOST_OPEN_RUNS], len(open_runs)}):
            older = open_runs[: len(open_runs) - alive]
            book = RunBook(runs | {run.id: replace(run, status="interrupted") for run in older})
            if book != summary.book:
                yield replace(summary, books=summary.books | {study: book})


def _with_truth(
    check: ReceiptCheck, saved: SavedReport, candidates: Iterator[StudySummary]
) -> tuple[ReceiptCheck, StudySummary]:
    """Add to the check whether the report is true, and return the summary that was used.

    The candidate that bears the report out best is used. Among equals, it is the first.
    """
    judgements = []
    for candidate in candidates:
        judgements.append((claims.judge(saved, candidate), candidate))
        if judgements[-1][0].is_final:
            judgements = judgements[-1:]
            break
    judgement, summary = max(judgements, key=lambda pair: pair[0].true)
    judged = check.saying(
        judgement.sentence,
        _true_headline(summary),
        study=summary.name,
        edition=saved.edition,
        true=judgement.true,
        verbatim=judgement.verbatim,
    )
    return judged, summary


def _true_headline(summary: StudySummary) -> str:
    """Return the true headline, stamps and findings, for a reader to compare with the report."""
    score = "no estimate."
    if estimate := summary.estimate:
        score = f"{headline(summary.rules, estimate.scores)}. {source(summary, estimate)}"
    return (
        f"The ledger held {score} {_stamps(summary)} Findings: {phrases.tally(findings(summary))}"
    )


def _stamps(summary: StudySummary) -> str:
    return " ".join(map(summary.stamp, summary.holdouts.values()))


def _with_age(
    check: ReceiptCheck, then: list[StudySummary], now: list[StudySummary]
) -> ReceiptCheck:
    """Add to the check whether a look, a stamp or the estimate has changed since the receipt."""
    before, after = _looks(then), _looks(now)
    since = sum(count for look, count in after.items() if look not in before)
    # A witnessed look that was taken again here is still one look.
    since -= sum(count for look, count in before.items() if look not in after)
    changed = [
        new
        for old, new in zip(then, now, strict=True)
        if _estimate_and_stamps(old) != _estimate_and_stamps(new)
    ]
    if since <= 0 and not changed:
        return check.saying("It is current: no look since.", stale=False, looks_since=0)
    what = f"{counted(since, 'look')} since" if since > 0 else "a stamp or the estimate changed"
    today = (f'Today, in "{summary.name}": {_stamps(summary)}' for summary in changed)
    sentences = (f"It is stale: {what}.", *today, NEW_REPORT)
    return check.saying(*sentences, stale=True, looks_since=max(since, 0))


def _looks(studies: list[StudySummary]) -> dict[object, int]:
    """Return the count of each look at the studies' data. A look that they share appears once."""
    looks: dict[object, int] = {}
    for summary in studies:
        for state in summary.history.lineage(summary.sealed.split.lineage):
            looks |= {look.seq: look.event.count for look in state.looks}
        for state in summary.holdouts.values():
            shared = (e for e in summary.views(state).indirect if e.looks and e.seq is not None)
            looks |= {each.seq: each.count for each in shared}
            missing = summary.views(state).witnessed_looks
            looks |= {(state.lineage, state.spec.name, i): m.count for i, m in enumerate(missing)}
    return looks


def _estimate_and_stamps(summary: StudySummary) -> object:
    """Return a value that changes whenever the estimate or a stamp does.

    Adding a fresh holdout that nobody has viewed does not change it.
    """
    viewed = (h for h in summary.holdouts.values() if h.split or summary.views(h).looks)
    estimate = summary.estimate and (summary.estimate.look.seq, summary.estimate.score)
    return estimate, [summary.stamp(state) for state in viewed]
