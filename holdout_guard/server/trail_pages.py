"""The audit trail in a browser: filtered, in pages with the newest step first, or as a file."""

import math
from dataclasses import asdict, dataclass, fields, replace
from datetime import date

from fastapi import Response

from holdout_guard.errors import BadInput
from holdout_guard.report.views import trail
from holdout_guard.server.rendering import PageRequest, download

STEPS_ON_A_PAGE = 50
_KINDS_OF_ANY_LOOK = ("look", "exposure", "witness")
"""The kinds of step that can add to a holdout's count, which the filter "any-look" keeps."""


@dataclass(frozen=True)
class TrailFilter:
    """Which steps of a trail to show. An empty field keeps every step."""

    who: str = ""
    kind: str = ""
    holdout: str = ""
    since: str = ""
    """The first day in UTC, as YYYY-MM-DD."""
    until: str = ""
    """The last day, which is included."""

    @classmethod
    def of(cls, page_request: PageRequest) -> "TrailFilter":
        """Return the filter in a request's query. Raise `BadInput` for a malformed date."""
        given = cls(**{f.name: page_request.fields.get(f.name, "") for f in fields(cls)})
        return replace(given, since=_day(given.since), until=_day(given.until))

    @property
    def query(self) -> dict[str, str]:
        """The fields that are set, for a link that keeps the filter."""
        return {name: value for name, value in asdict(self).items() if value}

    def applied_to(self, whole: trail.Trail) -> trail.Trail:
        """Return the trail with only the matching steps. An unknown holdout is `BadInput`."""
        steps = whole.narrowed(self.holdout or None, self.who or None, since=None).steps
        if self.kind:
            kinds = _KINDS_OF_ANY_LOOK if self.kind == "any-look" else (self.kind,)
            steps = [step for step in steps if step.kind in kinds]
        if self.since:
            steps = [step for step in steps if step.at and step.at[:10] >= self.since]
        if self.until:
            steps = [step for step in steps if step.at and step.at[:10] <= self.until]
        return replace(whole, steps=steps)


def page(page_request: PageRequest) -> Response:
    """Show one page of the filtered trail: the page with the query's `event`, or its `page`."""
    whole, chosen = _whole_trail(page_request), TrailFilter.of(page_request)
    steps = chosen.applied_to(whole).steps[::-1]
    last_page = max(1, math.ceil(len(steps) / STEPS_ON_A_PAGE))
    number = min(_page_number(page_request, steps), last_page)
    start = (number - 1) * STEPS_ON_A_PAGE
    shown = steps[start : start + STEPS_ON_A_PAGE]
    summary = page_request.summary
    return page_request.page(
        "trail.html",
        "trail",
        chosen=chosen,
        authors=sorted({step.origin.who for step in whole.steps} - {""}),
        kinds=sorted({step.kind for step in whole.steps}),
        holdouts=list(dict.fromkeys(state.spec.name for state in whole.holdouts)),
        stamps=[
            (trail.holdout_title(summary, state), summary.stamp(state))
            for state in whole.holdouts
            if summary.is_current(state) or state.looks
        ],
        items=[(step.seq, trail.sentence(summary, step, before=None)) for step in shown],
        matching=len(steps),
        total=len(whole.steps),
        number=number,
        last_page=last_page,
    )


def file(page_request: PageRequest) -> Response:
    """Return all the steps that match the filter as CSV, oldest first."""
    chosen = TrailFilter.of(page_request)
    content = chosen.applied_to(_whole_trail(page_request)).as_csv().encode()
    name = "trail-filtered.csv" if chosen.query else "trail.csv"
    return download(content, page_request.summary.name, name)


def _whole_trail(page_request: PageRequest) -> trail.Trail:
    """Return the study's audit trail, after a check that the chain of events is unedited."""
    page_request.context.check_chain()
    summary = page_request.summary
    return trail.Trail(summary, trail.steps(summary, page_request.view.entries_about(summary.name)))


def _page_number(page_request: PageRequest, steps: list[trail.TrailStep]) -> int:
    """Return the number of the page that the query asks for, counted from 1."""
    if event := page_request.fields.get("event"):
        for place, step in enumerate(steps):
            if str(step.seq) == event:
                return place // STEPS_ON_A_PAGE + 1
        raise BadInput('The study\'s trail has no such event. Choose one on the page "Trail".')
    try:
        return max(1, int(page_request.fields.get("page", "1")))
    except ValueError:
        raise BadInput("A page of the trail is a whole number, such as 2.") from None


def _day(text: str) -> str:
    """Return a date as YYYY-MM-DD, or "" for none."""
    try:
        return text and date.fromisoformat(text).isoformat()
    except ValueError:
        raise BadInput("Give a date as year, month and day, such as 2026-03-31.") from None
