"""Sealed rows, and the ways to look at them."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

from holdout_guard import events as ev
from holdout_guard import parameters, policy, stored
from holdout_guard.errors import BadInput, ReserveLocked, warn
from holdout_guard.handle import Handle
from holdout_guard.looking import judging, taking
from holdout_guard.looking.access import Access, View
from holdout_guard.looking.attempt import Attempt, Checker, Metric
from holdout_guard.looking.taking import Purpose, Taken
from holdout_guard.phrases import counted, title
from holdout_guard.problem import check_range
from holdout_guard.records import Scores
from holdout_guard.result import Result, result_of
from holdout_guard.run import Run, reference_to

Metrics = Mapping[str, Metric] | Sequence[str] | None


class Holdout:
    """The test set, the reserve, or fresh data. Every access is recorded; looks are counted."""

    def __init__(self, handle: Handle, name: str) -> None:
        self._access = Access(handle, name)

    def __repr__(self) -> str:
        return f"<Holdout {self.name!r}, {counted(self.rows, 'row')}. {self.stamp}>"

    @property
    def name(self) -> str:
        return self._access.name

    @property
    def looks(self) -> int:
        """The looks that this ledger has. The stamp adds earlier ones."""
        return self._access.view().state.count

    @property
    def rows(self) -> int:
        return self._access.view().part.rows

    @property
    def stamp(self) -> str:
        return self._access.view().stamp

    def evaluate(
        self,
        model: Any,
        *,
        reason: str | None = None,
        run: Run | int | str | None = None,
        transform: Callable[[Any], Any] | None = None,
        metrics: Metrics = None,
        baseline: Any = None,
    ) -> Result:
        """Score a fitted model: a look, or a free replay if its predictions were scored before.

        `transform` prepares the features as the training rows were prepared. `metrics` adds
        functions of (y_true, y_pred) by name. `baseline` is a fitted model or its predictions.
        """
        return self._look(
            "evaluate", reason, run, lambda check: check.model(model, transform, metrics, baseline)
        )

    def score(
        self,
        predictions: Any,
        *,
        proba: Any = None,
        reason: str | None = None,
        run: Run | int | str | None = None,
        metrics: Metrics = None,
        baseline: Any = None,
    ) -> Result:
        """Score predictions for the rows of `features()`, in their order or under their index.

        `proba` has the positive class's probabilities, or a column for each class in sorted order.
        """
        return self._look(
            "score",
            reason,
            run,
            lambda check: check.predictions(predictions, proba, metrics, baseline),
        )

    def features(self) -> Any:
        """The rows without their labels. This is recorded, but it is not a look."""
        self._access.handle.require_rows()
        view = self._access.view()
        with self._access.handle.write() as writer:
            writer.append(ev.FeaturesRead(view.state.spec.id))
        return self._access.features(view).X

    def open(self, *, reason: str) -> "Opened":
        """Hand out the rows with their labels. That is always a look, and never a replay."""
        access = self._access
        view = self._unlocked("open", reason)
        with access.free_of_charge("open"):
            purpose = Purpose(
                "open", policy.text("reason", reason), reference_to(access.handle, None)
            )
        look = taking.take(access, purpose, None).look
        access.features(view)
        _after_look(access)
        return Opened(access, purpose, look)

    def allow_reuse(self, *, reason: str, max_looks: int | None = None) -> None:
        """Allow further looks, up to a total of `max_looks` if given. Every stamp will say so."""
        reason = policy.text("reason", reason)
        total = None if max_looks is None else policy.look_count("max_looks", max_looks)
        access = self._access
        if self.name == "reserve":
            error = ReserveLocked(
                f'the reserve of "{access.handle.name}" allows one look, with no override. '
                'Score new data instead: study.add_holdout("new", new_rows)'
            )
            raise access.refuse(policy.Refusal("no-override", error), "allow_reuse", reason)
        with access.handle.write() as writer:
            state = access.view(writer).state
            override = ev.ReuseAllowed(state.spec.id, reason, total)
            if override in state.overrides:
                return
            writer.append(override)
        if policy.looks_left(access.view().state) == 0:
            warn(
                f"max_looks is a total, and the {title(state.spec)} has had "
                f"{counted(state.count, 'look')}, so no further one is allowed yet."
            )
        judging.correct(access)

    def declare(self, *, looks: int, reason: str) -> None:
        """Own up to looks taken outside the ledger. They count, even beyond the policy."""
        count, reason = policy.look_count("looks", looks), policy.text("reason", reason)
        with self._access.handle.write() as writer:
            state = self._access.view(writer).state
            token = parameters.digest(count, reason)
            declared = ev.Looked(state.spec.id, "declared", reason, count, token=token)
            if all(look.event != declared for look in state.looks):
                writer.append(declared)
        judging.correct(self._access)

    def _look(
        self, call: str, reason: str | None, run: Any, prepare: Callable[[Checker], Attempt]
    ) -> Result:
        access = self._access
        view = self._unlocked(call, reason)
        with access.free_of_charge(call):
            if reason is None and self.name == "reserve":
                raise BadInput('The reserve can be viewed only once, so it needs a reason="...".')
            why = None if reason is None else policy.text("reason", reason)
            purpose = Purpose(call, why, reference_to(access.handle, run))
            attempt = prepare(Checker(access.handle, view.problem, access.features(view)))
        return _shown(access, taking.take(access, purpose, attempt), attempt)

    def _unlocked(self, call: str, reason: Any) -> View:
        """Counts never fall, so what is unlocked now is still so when the look is written."""
        self._access.handle.require_rows()
        self._access.handle.catch_up()
        view = self._access.view()
        if refusal := policy.locked(self._access.handle.name, view.state, view.holdouts):
            raise self._access.refuse(refusal, call, reason if isinstance(reason, str) else None)
        return view


class Opened:
    """A holdout's rows with their labels.

    The first call to `score` or `log` is part of the look that opened them. Each further one
    with other values is another look.
    """

    def __init__(self, access: Access, purpose: Purpose, look: int) -> None:
        self._access, self._purpose = access, purpose
        self._unused: int | None = look
        ledger, part = access.handle.ledger, access.view().state.look(look).event.part
        assert part is not None
        rows = stored.labelled(ledger, part, ledger.permit(look))
        self.X: Any = rows.X
        self.y: Any = rows.y

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def score(self, predictions: Any, *, proba: Any = None) -> Result:
        access, view = self._access, self._access.view()
        with access.free_of_charge("score"):
            checker = Checker(access.handle, view.problem, access.features(view))
            attempt = checker.predictions(predictions, proba, None, None)
        if self._unused is None:
            return _shown(
                access, taking.take(access, self._further("open.score"), attempt), attempt
            )
        taking.attach(access, self._unused, attempt)
        taken, self._unused = Taken(self._unused), None
        return _shown(access, taken, attempt, new_look=False)

    def log(self, **metrics: float) -> Result:
        """Record scores that you worked out yourself. They are marked as self-reported."""
        access, view = self._access, self._access.view()
        with access.free_of_charge("log"):
            if not metrics or not all(isinstance(value, Real) for value in metrics.values()):
                raise BadInput("log() takes numbers by name, as in log(accuracy=0.81).")
            for name, value in metrics.items():
                check_range(name, [value])
        scores = Scores(
            view.part.rows, {k: float(v) for k, v in metrics.items()}, self_reported=True
        )
        id_, look = view.state.spec.id, self._unused
        if look is None and (earlier := _already_shown(view, scores)):
            with access.handle.write() as writer:
                writer.append(ev.Replayed(id_, earlier, self._purpose.reason))
            return result_of(view.problem, scores, access.view().stamp, replay=True)
        seq = look or taking.take(access, self._further("open.log"), None).look
        with access.handle.write() as writer:
            writer.append(ev.Scored(id_, seq, view.problem, scores))
        self._unused = None
        return result_of(view.problem, scores, _after_look(access, warning=not look), replay=False)

    def _further(self, call: str) -> Purpose:
        return Purpose(call, self._purpose.reason, reference_to(self._access.handle, None))


def _shown(access: Access, taken: Taken, attempt: Attempt, *, new_look: bool = True) -> Result:
    scores = judging.scores_of(access, taken.look, attempt.asked)
    stamp = _after_look(access, warning=new_look and not taken.replay)
    return result_of(access.view().problem, scores, stamp, replay=taken.replay)


def _after_look(access: Access, *, warning: bool = True) -> str:
    """Bring the correction up to date, warn from the second look on, and give the stamp."""
    judging.correct(access)
    view = access.view()
    if warning and view.state.count > 1:
        warn(view.stamp)
    return view.stamp


def _already_shown(view: View, scores: Scores) -> int | None:
    for look in view.state.looks:
        known = shown.metrics if (shown := look.scores(view.problem)) else {}
        if all(
            k in known and math.isclose(v, known[k], rel_tol=1e-9)
            for k, v in scores.metrics.items()
        ):
            return look.seq
    return None
