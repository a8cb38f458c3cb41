"""`Report`, the object that `Study.report` returns."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from holdout_guard.errors import warn
from holdout_guard.report.analysis.assembly import ranking_data, report_data
from holdout_guard.report.formats import json_report, text_report
from holdout_guard.report.model.report_data import ReportData
from holdout_guard.report.signing.signer import signed_report
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.views.tables import ranking_frame

if TYPE_CHECKING:
    import pandas as pd


class Report:
    """A study's report, as of the moment when you called `Study.report`.

    The methods that return text give the same signed report as `guard report`. Save one of those if
    someone will check it with `guard verify`. `print(report)` and `Report.to_dict` have no
    signature. docs/reference/reports.md describes what a report says.

    Examples:
        >>> result = study.test.evaluate(model)
        >>> "Test set viewed once." in str(study.report())
        True
    """

    def __init__(self, summary: StudySummary) -> None:
        self._summary = summary

    @cached_property
    def _data(self) -> ReportData:
        return report_data(self._summary)

    def __repr__(self) -> str:
        return text_report.as_text(self._data)

    def _repr_html_(self) -> str:
        from holdout_guard.report.formats import html

        return html.study_card(self._data, in_full=True)

    def to_html(self) -> str:
        """Return the report as a web page with plots.

        Returns:
            One signed HTML page, which needs no other file, no script and no network.

        Examples:
            >>> with open("report.html", "w", encoding="utf-8") as file:
            ...     print(study.report().to_html(), end="", file=file)
        """
        return signed_report(self._summary, "html", self._data)

    def to_markdown(self) -> str:
        """Return the report as Markdown, for a pull request or a wiki.

        Returns:
            The signed text.

        Examples:
            >>> with open("report.md", "w", encoding="utf-8") as file:
            ...     print(study.report().to_markdown(), end="", file=file)
        """
        return signed_report(self._summary, "markdown", self._data)

    def to_text(self) -> str:
        """Return the report as plain text, 80 columns wide.

        Returns:
            The text of `print(report)`, followed by its signature.

        Examples:
            >>> "Test set never viewed." in study.report().to_text()
            True
        """
        return signed_report(self._summary, "text", self._data)

    def to_json(self) -> str:
        """Return the report as JSON, with every run and look.

        Returns:
            The signed text. docs/reference/json.md lists its keys.

        Examples:
            >>> import json
            >>> json.loads(study.report().to_json())["study"]
            'cancer'
        """
        return signed_report(self._summary, "json", self._data)

    def to_model_card(self) -> str:
        """Return a model card for the Hugging Face Hub, with a methods paragraph for a paper.

        Returns:
            The signed Markdown, to save as the model's `README.md`.

        Raises:
            BadInput: No model has been scored on a holdout yet.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> "Test set viewed once." in study.report().to_model_card()
            True
        """
        return signed_report(self._summary, "model-card", self._data)

    def to_dict(self) -> dict[str, Any]:
        """Return the report's values, for use in your own code.

        Returns:
            A dict with the keys in docs/reference/json.md, except `signature`. A number that is NaN
            or infinite is given as None.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> study.report().to_dict()["estimate"]["score"]
            0.89
        """
        return json_report.as_json(self._data)

    def runs_frame(self) -> "pd.DataFrame":
        """Return the runs as a pandas frame, best first. It has no holdout's score.

        Returns:
            A frame with the columns `rank`, `id`, `name` and `status`, then `METRIC_mean` and
            `METRIC_std` for each metric, and `param_NAME` for each parameter. It also has the runs'
            tags and notes.

        Examples:
            >>> scores = study.run("forest").log_cv([0.8, 0.9])
            >>> scores = study.run("linear").log_cv([0.7, 0.8])
            >>> list(study.report().runs_frame()["name"])
            ['forest', 'linear']
        """
        ranking = self._summary.ranking
        if ranking.warning:
            warn(*ranking.warning)
        return ranking_frame(ranking_data(self._summary, ranking))
