"""Ranks the candidates of a question set, from the figures that were recorded with its looks."""

from holdout_guard.ledger.history import HoldoutState, Look
from holdout_guard.ledger.records import Difference, ScoringRules
from holdout_guard.report.model.candidates import CandidateData, CandidatesData
from holdout_guard.report.summary import StudySummary
from holdout_guard.text import counted, number


def candidates_data(summary: StudySummary) -> CandidatesData | None:
    """Return the ranking of a question set's candidates, or None for any other study."""
    state, rules = summary.holdouts["test"], summary.rules
    if state.questions is None:
        return None
    scored = state.scored(rules) if rules.direction_known else []
    scores = sorted((rules.oriented(score) for _, score in scored), reverse=True)
    ranks = {look.seq: scores.index(rules.oriented(score)) + 1 for look, score in scored}
    compared = state.comparison_of_candidates(rules)
    differences = compared.differences if compared else {}
    candidates = [
        _candidate(summary, state, look, ranks.get(look.seq), differences.get(look.seq))
        for look in state.looks
    ]
    candidates.sort(key=lambda each: (each.rank is None, each.rank, each.look))
    corrected = None
    if compared and compared.optimism is not None and candidates[0].score is not None:
        corrected = candidates[0].score - rules.oriented(compared.optimism)
    asked, available = state.questions.rows, state.questions.available
    sentences = _on_the_best(rules, [each for each in candidates if each.rank], corrected)
    if available > asked:
        sentences.append(f"The logs cover {asked:,} of the data set's {available:,} questions.")
    text = " ".join(sentences)
    return CandidatesData(rules.metric, asked, available, corrected, text, tuple(candidates))


def _candidate(
    summary: StudySummary,
    state: HoldoutState,
    look: Look,
    rank: int | None,
    against_best: Difference | None,
) -> CandidateData:
    scores, primary = look.scores(summary.rules), summary.rules.metric
    metrics = scores.metrics if scores else {}
    metric = primary if primary in metrics else next(iter(metrics), None)
    remark = ""
    if look.evaluation and not look.evaluation.is_home:
        remark = "scored in another study"
    elif metric is None:
        remark = "no score"
    elif metric != primary:
        remark = metric
    elif not state.is_comparable(look):
        remark = "other questions"
    elif look.evaluation and not look.evaluation.finished:
        remark = "unfinished"
    return CandidateData(
        look=look.number,
        name=summary.run_name(look) or look.event.kind,
        rank=rank,
        questions=look.evaluation.rows if look.evaluation else 0,
        metric=metric,
        score=metrics[metric] if metric else None,
        interval=scores.interval if scores else None,
        against_best=against_best,
        remark=remark,
    )


def _on_the_best(
    rules: ScoringRules, ranked: list[CandidateData], corrected: float | None
) -> list[str]:
    """Return the sentences on what the best score is worth, and on which rivals are as good."""
    if len(ranked) < 2:
        return []
    best, rivals = ranked[0], ranked[1:]
    sentences = [f"The best of {len(ranked)} candidates has {rules.metric} {number(best.score)}."]
    if corrected is None:
        sentences.append(
            "That score is not corrected for picking the best. A correction needs logs that give "
            "the score of each question, for two or more questions."
        )
    else:
        sentences.append(
            f"Corrected for picking the best, that is {number(corrected)}. No correction allows "
            "for prompts that were written after reading earlier scores."
        )
    own = [each.score for each in ranked if each.name == best.name and each.score is not None]
    if len(own) > 1:
        sentences.append(
            f"The best candidate's prompt and model ran {len(own)} times, with scores from "
            f"{number(min(own))} to {number(max(own))}. Unless other settings differed, quote all "
            "of those scores instead."
        )
    if paired := [each.against_best for each in rivals if each.against_best]:
        alike = sum(not each.told_apart for each in paired)
        if alike:
            others = counted(alike, "candidate")
            sentences.append(f"A paired test cannot tell {others} (marked ~) from the best.")
        else:
            sentences.append("A paired test tells the best from each candidate that it compared.")
    return sentences
