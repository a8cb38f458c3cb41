"""Judges a saved report against the study as the ledger had it at the report's receipt.

No prose is read. The true report is rendered again, and the two are compared by their digests.
Where they differ, as they will once a later version words things anew, a trusted key's signature
vouches for the text, and the ledger for the signed score and counts.
"""

from typing import NamedTuple

from holdout_guard.report.analysis.assembly import report_data
from holdout_guard.report.formats.rendering import render
from holdout_guard.report.signing import embedding
from holdout_guard.report.signing.signer import model_files
from holdout_guard.report.signing.statement import SignedFacts, Statement
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.verify import earlier_editions
from holdout_guard.report.verify.saved import LAST_UNSIGNED_EDITION, SavedReport, unsigned_digest


class Judgement(NamedTuple):
    """Whether a report is true, with the sentence that says what was checked."""

    sentence: str
    true: bool = False
    verbatim: bool = False
    is_final: bool = False
    """Whether no other state of the witness files or of open runs could give a better answer."""


_WORD_FOR_WORD = Judgement("The report is true, word for word.", True, True, is_final=True)


def judge(saved: SavedReport, summary: StudySummary) -> Judgement:
    """Return whether the saved report is the true one of this summary."""
    if saved.signature:
        if not saved.signature.unchanged:
            return Judgement("The report is false.", is_final=True)
        return _judge_signed(saved.signature.statement, saved.key_is_trusted, summary)
    if saved.edition <= LAST_UNSIGNED_EDITION:
        return _judge_earlier_edition(saved, summary)
    if saved.digest == unsigned_digest(render(report_data(summary), saved.format), saved.format):
        return _WORD_FOR_WORD
    return Judgement(
        "The report is false, or another version worded it: it is not the text that this ledger "
        "gives for its receipt, and no signature vouches for it. `guard report` prints the "
        "true one."
    )


def _judge_signed(statement: Statement, key_is_trusted: bool, summary: StudySummary) -> Judgement:
    facts, data = statement.facts, report_data(summary)
    if fault := _false_fact(facts, summary):
        return Judgement(f"The report is false: {fault}.")
    is_same_text = statement.subject[0].digest.get("sha256") == embedding.digest(
        render(data, facts.format)
    )
    if is_same_text and list(statement.subject[1:]) == model_files(data):
        return _WORD_FOR_WORD
    if key_is_trusted:
        return Judgement(
            "Its signed score and counts are the ledger's. This version words the report "
            "otherwise, so the rest of its text rests on the signature alone.",
            true=True,
        )
    return Judgement(
        "The report is false, or another version worded it: it is not the text that this ledger "
        "gives for its receipt, and its key is not one of this project's. If you trust that key, "
        "name it with --key."
    )


def _false_fact(facts: SignedFacts, summary: StudySummary) -> str | None:
    """Describe a signed count or score that the ledger lacks, or return None if there is none."""
    counts = {name: summary.stamp_of(state).count for name, state in summary.holdouts.items()}
    if facts.looks != counts:
        return "its counts of looks are not the ledger's"
    scores = [each.score for each in summary.scored]
    if facts.metric != summary.rules.metric or facts.score not in (None, *scores):
        return "its estimate is the score of no look"
    return None


def _judge_earlier_edition(saved: SavedReport, summary: StudySummary) -> Judgement:
    if fault := earlier_editions.false_claim(saved, summary):
        return Judgement(f"The report is false: {fault}.")
    return Judgement(
        "Its scores and counts are true. An earlier version saved it, under other rules, so its "
        "verdicts and findings were left out, as were its choice of the estimate and its prose. "
        "Take those from `guard report`.",
        true=True,
        is_final=True,
    )
