"""`StudySummary`: one study as the ledger has it at one moment, and the choice of its estimate."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.exposure import Views, views
from holdout_guard.ledger.history import Choice, History, HoldoutState, Look, part_of
from holdout_guard.ledger.records import OutOfFold, Scores, ScoringRules
from holdout_guard.ledger.redacted_view import RedactedView
from holdout_guard.ledger.runs import Ranking, RunBook, RunRecord, rank
from holdout_guard.ledger.stamp import Stamp, stamp_of
from holdout_guard.ledger.storage import codec
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.report.cv_statistics import (
    batches_differ,
    checkpoint_optimism,
    distinguishable,
    winner_optimism,
)

_FRESHEST_FIRST = ("fresh", "reserve", "test")
Basis = Literal["selected", "best CV", "best score", "latest"]


@dataclass(frozen=True)
class ScoredLook:
    """A look that has a value for the primary metric."""

    holdout: HoldoutState
    look: Look
    scores: Scores
    score: float


@dataclass(frozen=True)
class Estimate(ScoredLook):
    """The look that a report leads with."""

    basis: Basis | None = None
    """Why this model leads the report. None in a report of edition 1, which did not say."""
    refitted: bool = False


@dataclass(frozen=True)
class _Action:
    """A look, refit or choice of a model, with the event numbers of its first and last time."""

    scored: ScoredLook
    first: int
    last: int
    is_choice: bool = False

    def follows(self, other: "_Action") -> bool:
        """Return True if this action came after the other, even if a script was run again.

        Actions are ordered by their first time, which running a script again does not change. The
        exception is a choice that was repeated later than this action: that choice is the newer
        one.
        """
        return self.first > other.first and (not other.is_choice or self.last > other.last)


@dataclass(frozen=True)
class RunRow:
    """A run in its place in a ranking."""

    record: RunRecord
    rank: int | None
    like_winner: bool | None
    """Whether CV cannot tell this run from the winner. None if the two cannot be compared."""


@dataclass(frozen=True)
class StudySummary:
    """A study's holdouts, looks and runs, and the estimate that follows from them."""

    name: str
    history: History
    books: dict[str, RunBook]
    """The runs of this study, and of others that looked at the same data."""
    receipt: str
    ledger: Ledger | RedactedView
    """Where blobs of out-of-fold figures are read from. They never change, so it may be later."""
    quoted: Estimate | None = None
    """If set, this is the estimate. It serves to check a report of an earlier edition."""
    only_runs: frozenset[int] | None = None
    """If set, `runs` lists only the runs with these ids."""

    @classmethod
    def read(cls, ledger: Ledger | RedactedView, study: str | None) -> "StudySummary":
        """Read the named study, or the ledger's only study, as it is now."""
        with ledger.read() as reader:
            return cls.through(reader, ledger, study)

    @classmethod
    def through(
        cls, reader: Reader | RedactedView, ledger: Ledger | RedactedView, study: str | None
    ) -> "StudySummary":
        """Read the study through an open reader, which may end at an earlier event."""
        history = reader.history()
        name = (reader if isinstance(reader, RedactedView) else history).study_name(study)
        holdouts = history.lineage(history.seals[name][-1].split.lineage)
        studies = {name, *(look.study for state in holdouts for look in state.looks)}
        books = {each: reader.runs(each) for each in studies}
        return cls(name, history, books, reader.receipt(), ledger)

    def at_seal(self, sealed: ev.Sealed) -> "StudySummary":
        """Return the study as if this seal were its last, under its present scoring rules."""
        if sealed == self.sealed:
            return self
        seals = self.history.seals | {self.name: (sealed.replace(rules=self.rules),)}
        return replace(self, history=replace(self.history, seals=seals), quoted=None)

    @property
    def limited(self) -> bool:
        """Whether this is a modeller's view, with rounded scores for holdouts that are open."""
        return isinstance(self.ledger, RedactedView) and self.ledger.limited

    @property
    def sealed(self) -> ev.Sealed:
        return self.history.seals[self.name][-1]

    @property
    def rules(self) -> ScoringRules:
        return self.sealed.rules

    @property
    def task(self) -> str | None:
        """The task, or None for an imported study, whose task is not known."""
        return None if self.sealed.tracker else self.rules.task

    @property
    def watch(self) -> ev.WatchEnded:
        """How the study's last watch ended. It has no doubt if the study was never watched."""
        return self.history.watches.get(self.name, ev.WatchEnded())

    @property
    def book(self) -> RunBook:
        return self.books[self.name]

    @cached_property
    def holdouts(self) -> dict[str, HoldoutState]:
        """The current split's holdouts and the fresh ones, by name."""
        return self.history.holdouts_of(self.sealed)

    @cached_property
    def looks(self) -> list[tuple[HoldoutState, Look]]:
        """Every look at the current holdouts, in the order in which they were taken."""
        pairs = [(state, look) for state in self.holdouts.values() for look in state.looks]
        return sorted(pairs, key=lambda pair: pair[1].seq)

    @cached_property
    def scored(self) -> list[ScoredLook]:
        """The looks that could be the estimate, in the order in which they were taken."""
        found = [
            ScoredLook(state, look, scores, score)
            for state in self.holdouts.values()
            for look, score in state.scored(self.rules)
            if (scores := look.scores(self.rules))
        ]
        return sorted(found, key=lambda each: each.look.seq)

    @cached_property
    def runs(self) -> list[RunRecord]:
        """The current split's runs, oldest first, without repeats."""
        listed = self.book.listed(self.sealed.split.id)
        if self.only_runs is None:
            return listed
        firsts = {self.book.first_of(id_).id for id_ in self.only_runs}
        return [run for run in listed if run.id in firsts]

    @cached_property
    def ranking(self) -> Ranking:
        return self.ranked_by(None)

    def with_runs_that_have(self, tags: dict[str, Any], params: dict[str, Any]) -> "StudySummary":
        """Return the study with only the runs that have these tags and parameters."""

        def has(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
            own = {name: parameters.plain(stored[name]) for name in stored.keys() & wanted.keys()}
            # What was typed as 3 finds the number and the text.
            return all(n in own and own[n] in (v, json.dumps(v), str(v)) for n, v in wanted.items())

        runs = self.book.runs.values()
        kept = {r.id for r in runs if has(r.started.tags, tags) and has(r.params, params)}
        return replace(self, only_runs=frozenset(kept))

    def ranked_by(self, metric: str | None) -> Ranking:
        """Rank the runs by their CV scores on this metric, or by default on the study's."""
        return rank(self.runs, self.rules, metric, self.sealed.version.features)

    @cached_property
    def estimate(self) -> Estimate | None:
        """The score that a report leads with, or None if no look has a score.

        `_leading` picks the model. The estimate is that model's score on the least-viewed holdout
        that scored it. Withdrawn runs count only if no other run has a score.
        """
        if self.quoted:
            return self.quoted
        if self.watch.doubt == "test-set-unknown":
            return None
        candidates = [each for each in self.scored if self._of_this_split(each)]
        candidates = [each for each in candidates if not self.withdrawn(each.look)] or candidates
        candidates = self._without_beaten_queries(self._without_outdated_weights(candidates))
        if not candidates:
            return None
        leading, basis = self._leading(candidates)
        alike = [each for each in candidates if self.same_model(each.look, leading.look)]
        least_viewed = min(
            alike,
            key=lambda each: (
                self.views(each.holdout).looks,
                _FRESHEST_FIRST.index(each.holdout.spec.role),
                each is not leading,
                -each.look.seq,
            ),
        )
        seqs, refits = {each.look.seq for each in alike}, self.history.refits
        refitted = any(
            not r.repeat and r.event.look in seqs and r.seq > least_viewed.look.seq for r in refits
        )
        return Estimate(**vars(least_viewed), basis=basis, refitted=refitted)

    def _without_outdated_weights(self, candidates: list[ScoredLook]) -> list[ScoredLook]:
        """Drop the looks of each watched network whose last evaluated weights have no score.

        An earlier epoch's score says nothing of the weights that the script ended with.
        """
        passes = (look for _, look in self.looks if _is_of_watched_network(look))
        in_order = sorted(passes, key=lambda look: max(look.seq, look.last_replay))
        last = {look.event.model: look.seq for look in in_order}
        scored = {each.look.seq for each in self.scored}
        return [
            each
            for each in candidates
            if not _is_of_watched_network(each.look) or last[each.look.event.model] in scored
        ]

    def _without_beaten_queries(self, candidates: list[ScoredLook]) -> list[ScoredLook]:
        """Drop the ladder queries that cannot be the estimate.

        Kept are each ladder's best pass, the best query of each chosen run, and any query whose
        model was refitted. Looks outside a ladder all stay.
        """
        ladder_queries = [each for each in candidates if each.holdout.is_ladder_query(each.look)]
        if not ladder_queries:
            return candidates
        ladder_queries.sort(
            key=lambda e: (bool(e.look.improved), self.rules.oriented(e.score), -e.look.seq)
        )
        kept = {refit.event.look for refit in self.history.refits}
        for run in (None, *(run for _, run in self.choices)):
            own = (each for each in ladder_queries if not run or self.is_look_of(each.look, run))
            kept.update({each.holdout.spec.id: each.look.seq for each in own}.values())
        return [
            e for e in candidates if e.look.seq in kept or not e.holdout.is_ladder_query(e.look)
        ]

    def _leading(self, candidates: list[ScoredLook]) -> tuple[ScoredLook, Basis]:
        """Return a look of the model that the report is about, and the reason for that model.

        The model that the user selected last leads, unless a model with a better CV score was
        scored afterwards. If nothing was selected and all looks were watched or imported, the best
        score leads. Otherwise the scored model with the best CV score leads, or, without CV, the
        latest look.
        """
        ranking = self.ranking
        candidates = sorted(candidates, key=lambda each: _last_use(each.look))
        places = {run.id: place for place, run in enumerate(ranking.ranked)}
        runs = {each.look.seq: self.cv_run(each.look) for each in candidates}
        ranked = {seq: run for seq, run in runs.items() if run and run.id in places}

        def is_better(run: RunRecord, other: RunRecord) -> bool:
            if other.id not in places:
                return True
            tie = math.isclose(run.cv[ranking.metric].mean, other.cv[ranking.metric].mean)
            return places[run.id] < places[other.id] and not tie

        if selected := self._last_selected(candidates):
            own = runs[selected.scored.look.seq]
            since = (e for e in candidates if _action_of_look(e).follows(selected))
            rivals = (ranked[each.look.seq] for each in since if each.look.seq in ranked)
            if not own or not any(is_better(rival, own) for rival in rivals):
                return selected.scored, "selected"
        elif self.rules.direction_known and only_observed([each.look for each in candidates]):
            return max(candidates, key=lambda each: self.rules.oriented(each.score)), "best score"
        if ranked:
            latest_first = [each for each in reversed(candidates) if each.look.seq in ranked]
            latest_first.sort(key=lambda each: not self.is_best_checkpoint(each.look))
            return min(latest_first, key=lambda each: places[ranked[each.look.seq].id]), "best CV"
        return candidates[-1], "latest"

    def _last_selected(self, candidates: list[ScoredLook]) -> _Action | None:
        """Return the last action by which the user selected a model, if there was one.

        Such actions are a refit, a choice, a winning entry, and a look at the reserve or at a fresh
        holdout.
        """
        final = (e for e in candidates if e.holdout.spec.role != "test" or e.look.event.entries)
        actions = list(map(_action_of_look, final))
        by_seq, refits = {each.look.seq: each for each in candidates}, self.history.refits
        for refit in (r for r in refits if not r.repeat and r.event.look in by_seq):
            last = max(r.seq for r in refits if r.event.look == refit.event.look)
            actions.append(_Action(by_seq[refit.event.look], refit.seq, last))
        for choice, run in reversed(self.choices):
            if looks := [each for each in candidates if self.is_look_of(each.look, run)]:
                own = [each for each in looks if self.same_model(each.look, looks[-1].look)]
                # A watched script that tries several thresholds keeps the best, not the last.
                best = max(reversed(own), key=lambda each: self.rules.oriented(each.score))
                kept = best if only_observed([each.look for each in own]) else looks[-1]
                chosen = _Action(kept, choice.seq, choice.last_seq, is_choice=True)
                actions = [action for action in actions if action.follows(chosen)] or [chosen]
                break
        return max(actions, key=lambda action: action.first, default=None)

    @cached_property
    def choices(self) -> list[tuple[Choice, RunRecord]]:
        """The chosen runs of this split that were not withdrawn, the latest choice last."""
        pairs = ((choice, self.book.runs.get(choice.event.run)) for choice in self.history.choices)
        split = self.sealed.split.id
        return [
            (c, run)
            for c, run in pairs
            if run and run.started.split == split and not run.withdrawal
        ]

    @property
    def unscored_choice(self) -> RunRecord | None:
        """The run that was chosen last, if no look has scored it."""
        run = self.choices[-1][1] if self.choices else None
        return None if not run or any(self.is_look_of(e.look, run) for e in self.scored) else run

    @property
    def leading_holdout(self) -> HoldoutState:
        """The holdout whose stamp leads a report: the estimate's, or else the test set."""
        return self.estimate.holdout if self.estimate else self.holdouts["test"]

    @cached_property
    def leading_run(self) -> RunRecord | None:
        """The cross-validated run of the estimate's model, or before any look the CV winner."""
        return self.cv_run(self.estimate.look) if self.estimate else self.ranking.winner

    @property
    def method(self) -> str:
        """What chose the model that the report is about: "CV" or "validation"."""
        if self.leading_run:
            return self.leading_run.method
        if self.sealed.version.validation and not self.ranking.ranked:
            return "validation"
        return self.ranking.method

    @cached_property
    def cv_optimism(self) -> float | None:
        """What being chosen added to the winner's CV score. None if the runs' folds differ."""
        ranking, estimate, winner = self.ranking, self.estimate, self.ranking.winner
        if winner is None or len(ranking.on_winners_folds()) < len(ranking.ranked):
            return None
        if len(ranking.ranked) < 2 and len(winner.checkpoints) < 2:
            return None
        check = estimate and estimate.scores.cv
        if estimate and check and check.metric == ranking.metric:
            # The look computed the optimism from rows. That value holds until a new run is ranked.
            current = all(run.seq < estimate.look.seq for run in ranking.ranked)
            is_best = check.cv_score == winner.cv[ranking.metric].mean or not winner.checkpoints
            if current and is_best and self.cv_run(estimate.look) == winner:
                return check.optimism
        if winner.validation_rows:
            candidates = [each.scores[ranking.metric] for each in ranking.candidates(winner)]
            return checkpoint_optimism(candidates, winner.validation_rows)
        scores = [run.cv[ranking.metric] for run in ranking.ranked]
        return winner_optimism([each.folds for each in scores], ranking.greater_is_better)

    @cached_property
    def out_of_fold(self) -> tuple[RunRecord, OutOfFold] | None:
        """The pooled out-of-fold figures of the leading run, or else of the CV winner.

        Where a search kept none, another run of the same model may have them.
        """
        leading, split = self.leading_run or self.ranking.winner, self.sealed.split.id
        if leading is None:
            return None
        inputs = self.estimate.look.event.inputs if self.estimate else None
        for run in (leading, self.book.of_model(split, leading.model, inputs)):
            # Another split's training rows may be sealed in this one.
            if run and run.started.split == split and (pooled := self.pooled(run)):
                event = next(event for event in reversed(run.recorded) if event.out_of_fold)
                current = all(map(self.rules.still_hold_for, event.scores.values()))
                if current and pooled.positive == self.rules.positive:
                    return run, pooled
        return None

    def pooled(self, run: RunRecord) -> OutOfFold | None:
        """Read the figures of a run's pooled out-of-fold predictions, if it kept any."""
        blobs = [event.out_of_fold for event in run.recorded if event.out_of_fold]
        return codec.decode(OutOfFold, bytes(self.ledger.blob(blobs[-1]))) if blobs else None

    def is_current(self, state: HoldoutState) -> bool:
        """Return True if the holdout belongs to the current split and period."""
        return self.holdouts.get(state.spec.name) is state

    def rows(self, state: HoldoutState) -> int:
        """Return how many rows a current holdout has in the latest version of the data."""
        return part_of(self.sealed, state).rows

    def views(self, state: HoldoutState) -> Views:
        """Return what the exposures of a holdout's rows add up to."""
        return views(self.history, state)

    def stamp(self, state: HoldoutState) -> str:
        """Return a holdout's stamp as text."""
        return self.stamp_of(state).text

    def stamp_of(self, state: HoldoutState) -> Stamp:
        """Return the stamp of any holdout of the study's data, current or not."""
        part = part_of(self.sealed, state) if self.is_current(state) else state.parts[-1]
        return stamp_of(self.history, state, part)

    def run_name(self, look: Look) -> str | None:
        return self.books[look.study].runs[look.event.run].name if look.event.run else None

    def cv_run(self, look: Look) -> RunRecord | None:
        """Return the run that cross-validated the model of a look, if there is one."""
        return self.books[look.study].cross_validated(look.event)

    def is_mean_of_other_seeds(self, look: Look) -> bool:
        """Return True if a look's score is a mean of repeats, but its run's may be one seed's."""
        run, scores = self.cv_run(look), look.scores(self.rules)
        is_mean = scores is not None and scores.repeats > 1
        return bool(is_mean and run and self.books[look.study].may_be_one_seed(run))

    def is_best_checkpoint(self, look: Look) -> bool:
        """Return True if the look scored the weights that did best in their run's validation."""
        run, model = self.cv_run(look), look.event.model
        if not (run and run.checkpoints and model and model.has_weights):
            return False
        return run.recorded[-1].checkpoint == model

    def looks_of(self, run: RunRecord) -> list[tuple[HoldoutState, Look]]:
        """Return the looks of a run and of its repeats, each with its holdout."""
        first = self.book.first_of(run.id)
        pairs = ((state, look) for state in self.holdouts.values() for look in state.looks)
        return [pair for pair in pairs if self._first_run(pair[1]) is first]

    def is_look_of(self, look: Look, run: RunRecord) -> bool:
        """Return True if the look scored this run, or another with the same configuration."""
        own = (*self._runs_of(look), self.cv_run(look))
        return any(each and each.configuration == run.configuration for each in own)

    def withdrawn(self, look: Look) -> bool:
        """Return True if the look's run, or the run that cross-validated it, was withdrawn."""
        return any(run and run.withdrawal for run in (self._first_run(look), self.cv_run(look)))

    def same_model(self, one: Look, other: Look) -> bool:
        """Return True if two looks scored the same model.

        Models that list their parameters are compared by those, their inputs and their fit
        parameters. Other models are the same if the looks belong to one run or its repeats.
        """
        a, b = one.event, other.event
        if a.model and b.model and a.model.digest and b.model.digest:
            fits = [run.fit_params for run in map(self.cv_run, (one, other)) if run]
            return (a.model, a.inputs) == (b.model, b.inputs) and fits[:1] == fits[-1:]
        return one is other or (
            a.run is not None and self._first_run(one) == self._first_run(other)
        )

    def fixed_beforehand(self, state: HoldoutState) -> bool:
        """Return True if every scored model was on record before the holdout's first look."""
        runs = [self.cv_run(look) or self._first_run(look) for look in state.looks]
        # Count distinct runs: a run that gave two sets of predictions was changed in between.
        early = {run.id for run in runs if run and run.seq < state.looks[0].seq}
        return len(early) == self.views(state).looks

    def _of_this_split(self, scored: ScoredLook) -> bool:
        """Return False for a look at a fresh holdout by a model of an earlier split."""
        splits = {run.started.split for run in self._runs_of(scored.look)}
        return bool(scored.holdout.split) or not splits or self.sealed.split.id in splits

    def _runs_of(self, look: Look) -> list[RunRecord]:
        """Return the runs under which a look was taken or replayed."""
        ids = filter(None, (look.event.run, *(replay.run for replay in look.replays)))
        return [book.runs[id_] for id_ in ids for book in self.books.values() if id_ in book.runs]

    def _first_run(self, look: Look) -> RunRecord | None:
        """Return the look's run or, if that is a repeat, the run that it repeats."""
        return self.books[look.study].first_of(look.event.run) if look.event.run else None


def only_observed(looks: list[Look]) -> bool:
    """Return True if these looks were all watched or imported. Declared looks are ignored.

    The order of such looks says nothing about which model the user preferred.
    """
    kinds = {look.event.kind for look in looks} - {"declared"}
    return bool(kinds) and kinds <= {"observed", "imported"}


def _is_of_watched_network(look: Look) -> bool:
    """Return True for a watched look at a network. Other known models have their inputs stored."""
    event = look.event
    return event.kind == "observed" and event.model is not None and event.inputs is None


def _last_use(look: Look) -> int:
    """Return the event number by which a look counts as the latest.

    To load a checkpoint and score it again is to go back to it, so its replays count.
    """
    is_checkpoint = look.event.model is not None and look.event.model.has_weights
    return max(look.seq, look.last_replay) if is_checkpoint else look.seq


def _action_of_look(scored: ScoredLook) -> _Action:
    return _Action(scored, scored.look.seq, max(scored.look.seq, scored.look.last_replay))


def run_rows(ranking: Ranking, limit: int | None = None) -> list[RunRow]:
    """Return a ranking's first `limit` runs: the best first, and then those without a rank."""
    comparable = {run.id for run in ranking.on_winners_folds()}
    rows = [
        RunRow(run, place, _like_winner(ranking, run) if run.id in comparable else None)
        for place, run in enumerate(ranking.ranked[:limit], start=1)
    ]
    return [*rows, *(RunRow(run, None, None) for run in ranking.unranked[:limit])][:limit]


def _like_winner(ranking: Ranking, run: RunRecord) -> bool | None:
    """Return True if a paired test cannot tell the run from the winner, which has its folds.

    The test uses batches of out-of-fold rows if both runs recorded them, and else the fold scores.
    Return None for the winner itself, and if there are fewer than two folds.
    """
    winner, metric = ranking.ranked[0], ranking.metric
    folds, best = run.source_of(metric).folds, winner.cv[metric].folds
    if run is winner or not folds or (len(best) < 2 and not folds.is_validation_set):
        return None
    own, others = winner.cv[metric].batches, run.cv[metric].batches
    if len(own) == len(others) > 1:
        return not batches_differ(own, others)
    if folds.is_validation_set:
        return None
    fraction = folds.validation_share or 1 / (len(best) - 1)
    return not distinguishable(best, run.cv[metric].folds, validation_share=fraction)
