"""`guard check`, the gate for CI: which findings and counts fail a study."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from holdout_guard.errors import BadInput, suggest
from holdout_guard.report.analysis.findings import SEVERITIES, findings
from holdout_guard.report.model.report_data import Finding
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.text import Block, Heading, Items
from holdout_guard.text import counted

_UNCOUNTED = ("test-set-unknown", "no-score-seen")
"""The script may be sound, so these are warnings. A gate cannot pass what was not counted."""


@dataclass(frozen=True)
class CheckOptions:
    """The options of `guard check`."""

    max_looks: int | None
    strict: bool
    ignored: Collection[str]

    def __post_init__(self) -> None:
        for code in self.ignored:
            if code not in SEVERITIES:
                raise BadInput(f"There is no finding {code!r}. {suggest(code, SEVERITIES)}")

    def check(self, summary: StudySummary) -> tuple[dict[str, Any], list[Block]]:
        """Check one study, and return the result both as JSON and as blocks of text."""
        found, stamps, over = findings(summary), {}, {}
        for name, state in summary.holdouts.items():
            stamps[name], looks = summary.stamp(state), summary.views(state).looks
            if self.max_looks is not None and looks > self.max_looks:
                over[name] = (
                    f"The {state.spec.title} has had {counted(looks, 'look')}. A look cannot be "
                    f"undone, so only --max-looks {looks} or more can pass."
                )
        passed = not over and not any(map(self._fails_on, found))
        result = {
            "study": summary.name,
            "passed": passed,
            "receipt": summary.receipt,
            "stamps": stamps,
            "over_max_looks": list(over),
            "findings": [each.as_dict() | {"fails": self._fails_on(each)} for each in found],
        }
        items = [("Stamp:", stamp) for stamp in stamps.values()]
        items += [(f"FAIL --max-looks {self.max_looks}:", text) for text in over.values()]
        for each in found:
            mark = (
                "FAIL " if self._fails_on(each) else "ignored " if each.code in self.ignored else ""
            )
            items.append((f"{mark}{each.severity} {each.code}:", each.message))
        heading = Heading(f'"{summary.name}" {"passes" if passed else "fails"}.')
        return result, [heading, Items(items)]

    def _fails_on(self, finding: Finding) -> bool:
        """Return True for an error, a missing count, or with --strict a warning, unless ignored."""
        is_serious = finding.severity == "error" or (self.strict and finding.severity == "warning")
        is_serious |= finding.code in _UNCOUNTED
        return is_serious and finding.code not in self.ignored
