"""A study's report in each of its formats."""

from typing import TYPE_CHECKING, Any

from holdout_guard.report import document, json_form, notebook, study_page
from holdout_guard.report.model import ReportModel

if TYPE_CHECKING:
    import pandas as pd


class Report:
    """A study as it was when `Study.report` was called. `str()` gives the text for a terminal."""

    def __init__(self, model: ReportModel) -> None:
        self._model = model

    def __repr__(self) -> str:
        return document.as_text(study_page.blocks(self._model))

    def _repr_html_(self) -> str:
        return notebook.report(self._model)

    def to_html(self) -> str:
        """One page that needs no other file, no script and no network."""
        from holdout_guard.report import html_page

        return html_page.render(self._model)

    def to_markdown(self) -> str:
        return document.as_markdown(study_page.blocks(self._model))

    def to_dict(self) -> dict[str, Any]:
        """Values of strict JSON: a number that is not finite is None."""
        return json_form.report(self._model)

    def runs_frame(self) -> "pd.DataFrame":
        """The runs, best first, with the columns of `guard runs --format csv`."""
        from holdout_guard.report import frame

        return frame.runs(self._model.case.ranking)
