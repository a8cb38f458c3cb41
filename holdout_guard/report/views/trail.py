"""The audit trail: a study's events in order, as steps that a reviewer can read."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import takewhile
from typing import Any

from holdout_guard.errors import BadInput, suggest
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.exposure import describe
from holdout_guard.ledger.history import HoldoutState
from holdout_guard.ledger.policy import policy_of
from holdout_guard.ledger.records import HoldoutSpec, Origin, ScoringRules
from holdout_guard.report.analysis import comparisons, contests
from holdout_guard.report.analysis.assembly import report_data
from holdout_guard.report.analysis.findings import findings
from holdout_guard.report.formats import json_report, phrases
from holdout_guard.report.model import comparison
from holdout_guard.report.model.strict_json import strict
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.text import Block, Heading, Items, Paragraph, TableBlock
from holdout_guard.report.views import run_pages, tables
from holdout_guard.text import capitalised, counted, moment, number

_REFUSALS = {
    "spent": "the policy allows no further look",
    "retired": "the final model was refitted on it",
    "locked": "the test set was still unviewed",
    "no-override": "a reserve cannot be reused",
    "period-ended": "its period has ended",
    "closed": "it was closed",
    "role": "the token may not do that",
    "runner": "its record would vanish with the CI job",
    "quota": "the token's quota is spent",
    "ladder": "an open ladder answers only whether a look improved",
    "ladder-rules": "the scoring rules do not suit the ladder",
}

_COLUMNS = (
    *("event", "at", "kind", "study", "holdout", "look", "run", "detail", "score", "stamp"),
    *("reason", "who", "host", "script", "commit", "dirty"),
)


@dataclass(frozen=True)
class TrailStep:
    """One line of the trail."""

    seq: int
    at: str | None
    origin: Origin
    study: str | None
    kind: str = ""
    detail: str = ""
    holdout: HoldoutState | None = None
    run: str | None = None
    look: int | None = None
    reason: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """What the holdout showed. CV scores are never included."""


@dataclass(frozen=True)
class Trail:
    """A study with the steps of its audit trail."""

    summary: StudySummary
    steps: list[TrailStep]

    def narrowed(self, holdout: str | None, who: str | None, since: datetime | None) -> "Trail":
        """Keep only the steps at this holdout, by this author and from this time on.

        None leaves a filter out. Raise `BadInput` if the study has no such holdout.
        """
        names = dict.fromkeys(state.spec.name for state in self.holdouts)
        if holdout is not None and holdout not in names:
            study = self.summary.name
            raise BadInput(f'"{study}" has no holdout {holdout!r}. {suggest(holdout, names)}')
        kept = [
            step
            for step in self.steps
            if holdout in (None, step.holdout and step.holdout.spec.name)
            and (who is None or who.casefold() == step.origin.who.casefold())
            and (since is None or (step.at and datetime.fromisoformat(step.at) >= since))
        ]
        return replace(self, steps=kept)

    def blocks(self) -> list[Block]:
        """Lay out the steps, each holdout's scores beside their CV scores, and the findings."""
        summary = self.summary
        page: list[Block] = [Heading(f'Audit of "{summary.name}"', 1), Heading("Events")]
        items, origin = [], None
        for step in self.steps:
            items.append((f"{step.seq}.", sentence(summary, step, origin)))
            origin = step.origin
        page.append(Items(items) if items else Paragraph("No event matches."))
        for state in self.holdouts:
            if summary.is_current(state) or state.looks:
                title = capitalised(holdout_title(summary, state))
                page += [Heading(title), Paragraph(summary.stamp(state))]
                page += [_look_table(summary, state)] if state.looks else []
        found = phrases.finding_items(findings(summary))
        page += [Heading("Findings"), Items(found) if found else Paragraph("None.")]
        return [*page, Heading("Receipt"), Paragraph(summary.receipt)]

    def as_json(self) -> dict[str, Any]:
        report = json_report.as_json(report_data(self.summary))
        kept = ("format", "study", "metric", "receipt", "holdouts", "looks")
        rest = {"events": self._records(), "findings": report["findings"]}
        return {key: report[key] for key in kept} | rest

    def as_csv(self) -> str:
        return tables.as_csv(_COLUMNS, self._records())

    @property
    def holdouts(self) -> list[HoldoutState]:
        """The study's holdouts, with those of its earlier splits and periods."""
        return self.summary.history.lineage(self.summary.sealed.split.lineage)

    def _records(self) -> list[dict[str, Any]]:
        """Return one record for each step, as the JSON and CSV formats give them."""
        stamps = {state.spec.id: self.summary.stamp(state) for state in self.holdouts}
        records = []
        for step in self.steps:
            state, metrics = step.holdout, strict(step.metrics)
            record = {
                "event": step.seq,
                "at": step.at,
                "kind": step.kind,
                "study": step.study,
                "holdout": state.spec.name if state else None,
                "look": step.look,
                "run": step.run,
                "detail": step.detail,
                "score": metrics.get(self.summary.rules.metric),
                "stamp": stamps[state.spec.id] if state and step.look else None,
                "reason": step.reason,
                **step.origin.as_dict(),
                "metrics": metrics,
            }
            records.append(record)
        return records


def steps(summary: StudySummary, entries: Iterable[ev.LogRecord]) -> list[TrailStep]:
    """Turn log records into the study's steps.

    What other studies did at this study's holdouts is included, on any split of the data. Records
    that do not concern the study give no step.
    """
    lineage = {
        state.spec.id: state for state in summary.history.lineage(summary.sealed.split.lineage)
    }
    found: list[TrailStep] = []
    tokens: set[str] = set()
    before: ev.Sealed | None = None
    for entry in entries:
        event, step = entry.event, TrailStep(entry.seq, *entry.when_and_who, entry.study)
        if isinstance(event, ev.HoldoutEvent) and event.holdout in lineage:
            found += _holdout_steps(summary, replace(step, holdout=lineage[event.holdout]), event)
        elif isinstance(event, ev.Imported) and entry.study == summary.name:
            found.append(replace(step, kind="import", detail=_import_detail(event)))
        elif isinstance(event, ev.Sealed) and entry.study == summary.name:
            found += _seal_steps(step, event, before)
            before = event
        elif isinstance(event, ev.Sealed) and event.split.lineage == summary.sealed.split.lineage:
            detail = "The same data, under another name."
            found.append(replace(step, kind="seal", detail=detail, reason=event.split.plan.reason))
        elif isinstance(event, ev.HoldoutAdded) and event.spec.id in lineage:
            state = lineage[event.spec.id]
            detail = "New data" if event == state.additions[0] else "Other features"
            detail += f", {counted(event.part.rows, 'row')}."
            step = replace(step, kind="seal", holdout=state, detail=detail)
            found.append(_with_unrelated(step, event.spec))
        elif isinstance(event, ev.Compared) and entry.study == summary.name:
            detail = comparison.headline(comparisons.of_event(summary, event))
            holdout = lineage.get(event.holdout or "")
            found.append(replace(step, kind="comparison", holdout=holdout, detail=detail))
        elif isinstance(event, ev.Archived) and entry.study == summary.name:
            found.append(replace(step, kind="archive", detail="Put aside.", reason=event.reason))
        elif isinstance(event, ev.Purged) and summary.sealed.split.lineage in event.tombstones:
            detail = "Stored rows that no current study needed were destroyed."
            found.append(replace(step, kind="purge", study=summary.name, detail=detail))
        elif isinstance(event, ev.TokenAdded) and summary.name in (event.studies or [summary.name]):
            tokens.add(event.name)
            found.append(
                replace(step, kind="token", study=summary.name, detail=_token_detail(event))
            )
        elif isinstance(event, ev.TokenRevoked) and event.name in tokens:
            detail = f'The token "{event.name}" was revoked.'
            found.append(replace(step, kind="token", study=summary.name, detail=detail))
        elif isinstance(event, ev.RunStarted) and entry.run:
            found.append(_run_step(summary, step, entry.run))
        elif isinstance(event, ev.RunWithdrawn) and entry.run:
            name, detail = summary.book.runs[entry.run].name, f"Run {entry.run} is not ranked."
            found.append(
                replace(step, kind="withdrawal", run=name, detail=detail, reason=event.reason)
            )
        elif isinstance(event, ev.Chosen) and event.run in summary.book.runs:
            name, detail = summary.book.runs[event.run].name, f"Run {event.run} was put forward"
            detail += (
                "." if event.sign == "choose" else f", as a watched script showed ({event.sign})."
            )
            found.append(replace(step, kind="choice", run=name, detail=detail))
        elif isinstance(event, ev.Refitted) and event.lineage == summary.sealed.split.lineage:
            names = ", ".join(lineage[id_].spec.name for id_ in event.parts)
            detail = f"{event.model.name}, on the training rows and: {names}."
            if all(refit.seq != entry.seq for refit in summary.history.refits):
                detail += " The fit failed."
            found.append(replace(step, kind="refit", detail=detail))
    found += _steps_at_shared_rows(summary, listed=lineage)
    return sorted(found, key=lambda step: step.seq)


def _steps_at_shared_rows(summary: StudySummary, listed: Container[str]) -> Iterator[TrailStep]:
    """Yield a step for each exposure of the study's rows as part of a holdout of other data."""
    for state in summary.holdouts.values():
        for each in summary.views(state).indirect:
            if each.seq is not None and each.rows not in listed:
                origin = Origin(each.who or "", each.host or "", each.script)
                detail = f"Rows of it are in another holdout, where {describe(each)}."
                yield TrailStep(each.seq, each.at, origin, each.study, "exposure", detail, state)


def _token_detail(token: ev.TokenAdded) -> str:
    """Describe a new API token with its role and quotas."""
    quotas = {"": token.max_looks, " a day": token.per_day}
    limits = "".join(f", {counted(most, 'look')}{per}" for per, most in quotas.items() if most)
    return f'The token "{token.name}" was added: {token.role}{limits}.'


def _import_detail(event: ev.Imported) -> str:
    """Return where an import came from, and how the user classified its metrics."""
    tracker = event.tracker
    uses = "".join(f" {name} was said to be {use}." for name, use in tracker.decided.items())
    return f"From {tracker.kind} at {tracker.location}.{uses}"


def _seal_steps(
    step: TrailStep, sealed: ev.Sealed, before: ev.Sealed | None
) -> Iterator[TrailStep]:
    """Yield the steps for one seal. They say what changed since the seal `before`, if any."""
    version, plan = sealed.version, sealed.split.plan
    sizes = ", ".join(f"{name} {part.rows}" for name, part in version.holdouts.items())
    sizes = f"{counted(version.train.rows, 'training row')}, {sizes}"
    if before is None or before.split.id != sealed.split.id:
        how = "a secret split" if plan.secret else f"seed {plan.seed}"
        how = "a ready-made split" if plan.ready_made else how
        rules = ", ".join(
            f"{k} {v}" for k, v in _rules_in_words(sealed.rules).items() if v is not None
        )
        kind = "period" if sealed.split.begins_period else "resplit" if before else "seal"
        how += f", period {plan.period}" if plan.period else ""
        drawn = replace(step, kind=kind, detail=f"{sizes}; {how}; {rules}.", reason=plan.reason)
        yield _with_unrelated(drawn, sealed.split.holdouts[0])
    elif before.version != version:
        yield replace(step, kind="seal", detail=f"Changed data, the same split: {sizes}.")
    old, new = _rules_in_words((before or sealed).rules), _rules_in_words(sealed.rules)
    if changes := [
        f"{name} from {old[name]} to {new[name]}" for name in new if old[name] != new[name]
    ]:
        yield replace(step, kind="rule-change", detail="; ".join(changes) + ".")


def _with_unrelated(step: TrailStep, spec: HoldoutSpec) -> TrailStep:
    """Add to the step that the user declared the data unrelated to a similar study, if so."""
    if spec.unrelated is None:
        return step
    word = f'The data resembles that of "{spec.unrelated.study}", and was declared unrelated.'
    return replace(
        step, detail=f"{step.detail} {word}", reason=step.reason or spec.unrelated.reason
    )


def _rules_in_words(rules: ScoringRules) -> dict[str, object]:
    """Return the scoring rules by the names that the trail prints."""
    classes = rules.classes
    costs = {(classes[c.actual], classes[c.predicted]): c.amount for c in rules.costs}
    return {
        "task": rules.task,
        "metric": rules.metric,
        "metric's identity": rules.custom
        and (rules.custom.version or rules.custom.metric_hash[:8]),
        "positive class": rules.positive_label,
        "costs": costs or None,
        "weights": rules.weights,
        "goal": rules.goal,
    }


def _run_step(summary: StudySummary, step: TrailStep, id_: int) -> TrailStep:
    """Fill in the step for a run, with its status and its CV score."""
    book, metric = summary.book, summary.ranking.metric
    run = book.runs[id_]
    facts = [f"Run {id_}", run_pages.status(run)]
    if run.cv:
        metric = metric if metric in run.cv else next(iter(run.cv))
        facts.append(f"{run.method} {metric} {number(run.cv[metric].mean)}")
    if (first := book.first_of(id_).id) != id_:
        facts.append(f"a repeat of run {first}")
    if run.started.provenance and run.started.tags.get("deleted"):
        facts.append("deleted in its tracker")
    return replace(step, kind="run", run=run.name, detail=", ".join(facts) + ".")


def _holdout_steps(
    summary: StudySummary, step: TrailStep, event: ev.HoldoutEvent
) -> Iterator[TrailStep]:
    """Yield the step for an event at a holdout, or nothing if the trail omits the event."""
    state = step.holdout
    assert state is not None
    match event:
        case ev.Looked(kind=kind, count=count):
            detail = (
                f"{counted(count, 'look')} declared." if kind == "declared" else f"{kind.title()}."
            )
            if remark := contests.remark(state.look(step.seq)):
                detail = f"Scored {remark}." if event.entries else f"{capitalised(remark)}."
            yield replace(
                _with_look(summary, step, state, step.seq),
                kind="look",
                detail=detail,
                reason=event.reason,
            )
        case ev.Scored() if columns := _newly_sliced(state, event):
            look = state.look(event.look)
            detail = f"By {', '.join(columns)}, as part of look {look.number}."
            run = summary.run_name(look)
            yield replace(step, kind="slices", look=look.number, run=run, detail=detail)
        case ev.Replayed():
            step = _with_look(summary, step, state, event.look)
            detail = f"The same as look {step.look}, so not counted."
            yield replace(step, kind="replay", detail=detail, reason=event.reason)
        case ev.Entered():
            book = summary.books.get(step.study or "")
            run = book.runs[event.run].name if book and event.run else None
            detail = "Predictions were entered, and showed nothing."
            yield replace(step, kind="entry", run=run, detail=detail)
        case ev.Refused(call=call, model=model):
            what = f"{call}({model.name if model else ''})"
            detail = f"{what} was refused: {_REFUSALS.get(event.rule, event.rule)}."
            yield replace(step, kind="refusal", detail=detail, reason=event.reason)
        case ev.AccessFailed():
            detail = f"{event.call}() raised {event.error}, and showed nothing."
            yield replace(step, kind="failed-access", detail=detail)
        case ev.FeaturesRead():
            yield replace(step, kind="features", detail="The rows were read without their labels.")
        case ev.PolicySet():
            described = policy_of(event.policy).describe()
            yield replace(step, kind="rule-change", detail=f"The policy is {described}.")
        case ev.ReuseAllowed(max_looks=most):
            detail = f"Reuse was allowed, {f'up to {most} looks' if most else 'without a limit'}."
            yield replace(step, kind="rule-change", detail=detail, reason=event.reason)
        case ev.HoldoutClosed():
            detail = "It was retired, and its labels were handed out."
            yield replace(step, kind="close", detail=detail, reason=event.reason)
        case ev.ExposedElsewhere():
            for exposure in event.exposures:
                detail = f"According to a witness file, {describe(exposure)}."
                if exposure.score is not None:
                    detail += f" The score was {number(exposure.score)}."
                yield replace(step, kind="witness", detail=detail, run=exposure.run)
        case ev.RowsHandedOut():
            study = f'The study "{event.by}"' if event.by else "Another study"
            detail = f"{study} has had {event.rows:,} of its rows as training rows."
            yield replace(step, kind="exposure", detail=detail)
        case ev.FittedOn(use="checkpoint"):
            detail = f"Its scores chose a checkpoint of {event.model.name}."
            yield replace(step, kind="fitted-on", detail=detail)
        case ev.FittedOn():
            detail = f"{event.model.name} learnt from {counted(event.rows, 'row')} ({event.use})."
            yield replace(step, kind="fitted-on", detail=detail)
        case ev.Exposed():
            detail = f'Its labels were handed out as a feature of "{event.by or step.study}".'
            yield replace(step, kind="exposure", detail=detail)


def _newly_sliced(state: HoldoutState, event: ev.Scored) -> list[str]:
    """Return the columns for which this event has slices that the look's earlier scores lack."""
    if not event.scores.slices:
        return []
    earlier = takewhile(lambda scored: scored != event, state.look(event.look).scored)
    # A flag can change with the number of slices alone.
    known = {each.replace(flagged=False) for scored in earlier for each in scored.scores.slices}
    new = (each.by for each in event.scores.slices if each.replace(flagged=False) not in known)
    return list(dict.fromkeys(new))


def _with_look(summary: StudySummary, step: TrailStep, state: HoldoutState, seq: int) -> TrailStep:
    """Add to the step the number, run and scores of the look with the event number `seq`."""
    look = state.look(seq)
    # A score under earlier scoring rules was still seen, so the trail shows it.
    scores = look.scores(summary.rules) or (look.scored[-1].scores if look.scored else None)
    metrics = dict(scores.metrics) if scores else {}
    return replace(step, look=look.number, run=summary.run_name(look), metrics=metrics)


def sentence(summary: StudySummary, step: TrailStep, before: Origin | None) -> str:
    """Return a step as text.

    The script, commit and host are added if the origin differs from `before`, that of the previous
    step.
    """
    what = step.kind + (f" {step.look}" if step.kind == "look" else "")
    what += f", {holdout_title(summary, step.holdout)}" if step.holdout else ""
    what += f', "{step.run}"' if step.run else ""
    what += f', through "{step.study}"' if step.study != summary.name else ""
    parts = [f"{moment(step.at)}, {step.origin.who}: {what}.", step.detail]
    if step.metrics and step.kind == "look":
        metric = summary.rules.metric
        metric = metric if metric in step.metrics else next(iter(step.metrics))
        on_ladder = step.holdout and step.holdout.is_ladder_query(step.holdout.look(step.seq))
        parts.append(
            f"{'Closing' if on_ladder else 'It'} showed {metric} {number(step.metrics[metric])}."
        )
    if step.reason:
        parts.append(f"Reason: {step.reason}")
    if (origin := step.origin) != before and (origin.script or origin.commit or origin.host):
        commit = origin.commit and f"commit {origin.commit[:12]}{' dirty' if origin.dirty else ''}"
        where = (origin.script, commit or "no commit", origin.host and f"on {origin.host}")
        parts.append(f"[{', '.join(filter(None, where))}]")
    return " ".join(parts)


def _look_table(summary: StudySummary, state: HoldoutState) -> TableBlock:
    """Return the table of a holdout's looks, with each score beside its run's CV score."""
    metric, rows = summary.rules.metric, []
    for look in state.looks:
        shown, run, count = look.scores(summary.rules), summary.cv_run(look), look.event.count
        cv = run.cv.get(metric) if run and not summary.is_mean_of_other_seeds(look) else None
        rows.append(
            (
                f"{look.number}-{look.number + count - 1}" if count > 1 else str(look.number),
                look.event.kind,
                summary.run_name(look) or "",
                number(shown.metrics[metric]) if shown and metric in shown.metrics else "",
                number(cv.mean) if cv else "",
                look.who,
                (look.at or "")[:10],
            )
        )
    if state.questions:
        without_cv = [(*row[:4], *row[5:]) for row in rows]
        return TableBlock(("look", "kind", "run", metric, "who", "date"), without_cv, (2, 4))
    methods = {run.method for look in state.looks if (run := summary.cv_run(look))}
    method = " or ".join(sorted(methods)) or summary.method
    return TableBlock(
        ("look", "kind", "run", metric, f"its {method}", "who", "date"), rows, flexible=(2, 5)
    )


def holdout_title(summary: StudySummary, state: HoldoutState) -> str:
    """Return a holdout's title, with its period or split if it is not a current holdout."""
    if state.ended_in:
        return f"{state.spec.title} of " + (
            f"the period {state.period}" if state.period else "an earlier period"
        )
    return state.spec.title + ("" if summary.is_current(state) else " of another split")
