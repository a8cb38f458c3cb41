"""A study's report in each of its formats."""

from typing import Any

from holdout_guard.report import document, json_form, study_page
from holdout_guard.report.model import ReportModel


class Report:
    """A study as it was when `Study.report` was called. `str()` gives the text for a terminal."""

    def __init__(self, model: ReportModel) -> None:
        self._model = model

    def __repr__(self) -> str:
        return document.as_text(study_page.blocks(self._model))

    def to_markdown(self) -> str:
        return document.as_markdown(study_page.blocks(self._model))

    def to_dict(self) -> dict[str, Any]:
        """Values of strict JSON: a number that is not finite is None."""
        return json_form.report(self._model)
