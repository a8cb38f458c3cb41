"""Finds the columns of a predictions file that hold labels, numbers or probabilities."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.files.layout import folded
from holdout_guard.data.files.table import FileTable
from holdout_guard.data.labels import meant_by
from holdout_guard.errors import BadInput, Either
from holdout_guard.ledger.records import Label

_FOR_PREDICTIONS = (
    *("prediction", "predictions", "predicted", "predict", "pred", "preds", "ypred", "yhat"),
    *("predclass", "predictedclass", "predictedlabel", "predictionlabel"),
)
TITLES = (*_FOR_PREDICTIONS, "label", "class", "target")
"""Names for a column of predictions. The last three may also head a column of true labels."""
_FEWEST_MISFITS = 3
_CELLS_AT_ONCE = 2**16
_PROBABILITY = r"(y[\W_]?)?(pred(icted|iction)?[\W_]?)?(probabilit(y|ies)|probas?|probs?|score|p)"
_PREDICTION = r"((y[\W_]?)?pred(icted|iction)?s?|class|x)"
_AFFIXES = (
    *(rf"^\W?{word}[\s_.(=:]?(class[\s_.=]?)?|\)$" for word in (_PROBABILITY, _PREDICTION)),
    rf"[\s_.]{_PROBABILITY}$",
)


@dataclass(frozen=True)
class Target:
    """What a reader of predictions needs to know of the study's target."""

    name: Any
    classes: tuple[Label, ...]
    """Empty where the predictions are numbers."""
    positive: Label | None
    """The positive class, where there is one."""
    positive_share: float
    """The fraction of the training rows that are of the positive class."""
    answers: Literal["texts", "values"] | None = None
    """For a freeform study: whether a cell that looks like a number is still a text."""
    outputs: tuple[str, ...] = ()
    """The names of the columns, where the target has several."""

    def class_meant_by(self, text: str) -> Label | None:
        return meant_by(text, self.classes)


@dataclass(frozen=True)
class PredictionColumns:
    """Reads the predictions out of the columns that are neither keys nor features."""

    table: FileTable
    target: Target

    def read(self, candidates: list[Any], chosen: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Return the predictions, and the probabilities with a column for each class or None.

        `chosen` is the column that the user named, or None to look among the `candidates`. If the
        file has only probabilities, the likeliest class is the prediction.

        Raises:
            BadInput: It is unclear which column is meant, or its values cannot be predictions.
        """
        if outputs := self.target.outputs:
            found = [self.table.find(name) for name in outputs]
            if chosen is not None or None in found:
                raise BadInput(
                    f"{self.table.path} needs a column of predictions for each of "
                    f"{list(outputs[:10])}, under that name and without --column."
                )
            return np.column_stack([self._numbers(name) for name in found]), None
        if self.target.answers:
            return self._answers(
                self._single_column(candidates) if chosen is None else chosen
            ), None
        if not self.target.classes:
            return self._numbers(
                self._regression_column(candidates) if chosen is None else chosen
            ), None
        classes, named_as_predictions = sorted(self.target.classes), chosen is not None
        proba_columns = self._probability_columns(candidates)
        candidates = [name for name in candidates if name not in proba_columns.values()]
        if proba_columns:
            candidates = [
                name for name in candidates if self.is_titled(name) or self._has_labels(name)
            ]
        if chosen is None and (candidates or not proba_columns):
            chosen = self._single_column(candidates)
        predicted = None if chosen is None else self._labels(chosen)
        if predicted is None and chosen is not None:
            proba_columns = {self._class_of_single_column(chosen): chosen}
        if predicted is not None and not proba_columns:
            if unused := [name for name in candidates if name != chosen]:
                self.table.say(f"no use for the columns {unused[:10]}")
            return predicted, None
        proba = self._probabilities(proba_columns, classes)
        if predicted is not None and self._is_confidence(proba_columns, predicted):
            (name,) = proba_columns.values()
            self.table.say(f"the probability of each row's predicted class in {name!r}")
            own, confidence = predicted[:, None] == np.array(classes, object), proba.max(axis=1)
            return predicted, np.where(own, confidence[:, None], 1 - confidence[:, None])
        named_as_predictions = named_as_predictions or folded(chosen) in _FOR_PREDICTIONS
        if (
            predicted is not None
            and not named_as_predictions
            and not _labels_fit_probabilities(predicted, proba, classes)
        ):
            raise BadInput(
                f"The labels in the column {chosen!r} of {self.table.path} do not follow from its "
                "probabilities. If they are true labels, leave the column out. If they are "
                "predictions, name it with --column."
            )
        said = first_few(f"{label!r} in {name!r}" for label, name in proba_columns.items())
        rule = ", and the likeliest class as the prediction" if predicted is None else ""
        self.table.say(f"the probability of {said}{rule}")
        likeliest = np.array(classes, dtype=object)[proba.argmax(axis=1)]
        return likeliest if predicted is None else predicted, proba

    def is_titled(self, name: Any) -> bool:
        """Return whether a column's name says that it holds predictions or labels."""
        return folded(name) in (*TITLES, *map(folded, (self.target.name, *self.target.outputs)))

    def _answers(self, name: Any) -> NDArray[Any]:
        """Read free-form predictions. In a text file, an empty cell is the empty answer."""
        column = self.table.answers(name)
        if column.text is None:
            return np.asarray(column.values.to_numpy())
        cells = self.table.cells(name).fill_null("").to_pylist()
        read = str if self.target.answers == "texts" else _as_value
        return np.fromiter(map(read, cells), object, len(cells))

    def _has_labels(self, name: Any) -> bool:
        """Return whether any of a column's first 50 cells names a class."""
        return any(self._label(text) is not None for text in self.table.cells(name)[:50].tolist())

    def _could_be_predictions(self, name: Any) -> bool:
        """Return whether a column's values are of a kind that this task's predictions have."""
        values = self.table.column(name).values
        if self.target.answers:
            return True
        if not self.target.classes:
            return values.dtype.kind in "iuf" and not counts_up(self.table, name)
        proba_columns = self.target.positive is not None and values.dtype.kind == "f"
        cells = self.table.cells(name)[:200].tolist()
        return (proba_columns and values.between(0, 1).all()) or None not in map(self._label, cells)

    def _is_confidence(self, proba_columns: dict[Any, Any], predicted: NDArray[Any]) -> bool:
        """Return whether a single column has the probability of whichever class is predicted.

        Text pipelines write such a score. The column then names no class, is never below 0.5, and
        does not separate the two predicted classes as one class's probability would.
        """
        (label, name), *others = proba_columns.items()
        if others or self._class_named_by(name) is not None:
            return False
        values, flagged = self._numbers(name), predicted == label
        if values.min() < 0.5 or flagged.all():
            return False
        return not flagged.any() or values[flagged].min() <= values[~flagged].max()

    def _regression_column(self, candidates: list[Any]) -> Any:
        """Return the column of predicted numbers. Refuse one that only counts over five rows."""
        name = self._single_column(candidates)
        if self.table.rows > 5 and counts_up(self.table, name):
            raise BadInput(
                f"The column {name!r} of {self.table.path} only counts the rows. Add a column of "
                "predictions, or if these are meant, name it with --column."
            )
        return name

    def _single_column(self, candidates: list[Any]) -> Any:
        """Return the only candidate, or the only one named as predictions, or else raise."""
        if len(candidates) == 1:
            return candidates[0]
        titled = [name for name in candidates if self.is_titled(name)]
        if len(titled) == 1 and folded(titled[0]) not in _FOR_PREDICTIONS:
            titled = [
                name for name in candidates if name in titled or self._could_be_predictions(name)
            ]
        if len(titled) == 1:
            self.table.say(f"the predictions in {titled[0]!r}")
            return titled[0]
        if not candidates:
            raise BadInput(f"{self.table.path} has no column of predictions. Add one.")
        per_class = ""
        if len(candidates) >= len(self.target.classes) > 1:
            per_class = (
                " If they are probabilities, name each after its class, as in "
                f"prob_{self.target.classes[0]}."
            )
        raise BadInput(
            f"The predictions in {self.table.path} could be any of "
            f"{(titled or candidates)[:10]}. Name their column with --column."
            f"{per_class}{comma_hint(self.table)}"
        )

    def _probability_columns(self, candidates: list[Any]) -> dict[Any, Any]:
        """Map classes to the columns of their probabilities, or return {} if there are none.

        In turn, this looks for a column named after each class, for as many unnamed columns as
        classes that add up to 1, and with two classes, for one column named as a probability.
        """
        table, classes = self.table, sorted(self.target.classes)
        columns = {name: table.column(name) for name in candidates}
        numeric = [n for n, c in columns.items() if c.values.dtype.kind in "iuf"]
        # A faulty cell must not make a column of probabilities pass unnoticed.
        likely = [n for n, c in columns.items() if n in numeric or c.misfit is not None]
        meant = {
            n: c for n in likely if table.headed and (c := self._class_named_by(n)) is not None
        }
        if len(set(meant.values())) == len(meant) == len(classes):
            self._check_not_positions(meant)
            return {label: name for name, label in meant.items()}
        nameless = [n for n in numeric if re.fullmatch(r"(?i)(column|[vx])?\d+", str(n))]
        if len(nameless) == len(classes):
            sums = sum(columns[name].values for name in nameless)
            if np.allclose(sums, 1, atol=0.021):
                return dict(zip(classes, nameless, strict=True))
        single = [
            n for n in likely if n in meant or re.fullmatch(_PROBABILITY, str(n), re.IGNORECASE)
        ]
        if (
            len(classes) == 2
            and len(single) == 1 < len(candidates)
            and not self.is_titled(single[0])
        ):
            return {self._class_of_single_column(single[0]): single[0]}
        return {}

    def _check_not_positions(self, meant: dict[Any, Label]) -> None:
        """Refuse columns named 0, 1, 2... if they mean other classes as names than as positions."""
        numbered = list(map(str, meant)) == [str(place) for place in range(len(meant))]
        if numbered and list(meant.values()) != (classes := sorted(self.target.classes)):
            raise BadInput(
                f"The columns 0 to {len(meant) - 1} of {self.table.path} could be named after the "
                f"classes, or be numbered in their sorted order, {first_few(map(repr, classes))}. "
                f"Name each after its class, as in prob_{classes[-1]}."
            )

    def _class_of_single_column(self, name: Any) -> Label | None:
        """Return the class whose probability a single column has: by its name, or the positive.

        Raise `BadInput` if it may be the other class's. That is so if the name is only a digit, or
        if the column's mean is three times nearer to the other class's fraction of the training
        rows and that class sorts last.
        """
        positive = self.target.positive
        # pandas calls a column without a name 0.
        named = self._class_named_by(name) if self.table.headed and name != "0" else None
        if named is None:
            # Most libraries give the class that sorts last. Training shares can show that.
            share, mean = self.target.positive_share, self._numbers(name).mean()
            other = 3 * abs(mean - (1 - share)) < abs(mean - share) and abs(share - 0.5) > 0.05
            doubtful = other and positive != max(self.target.classes)
        else:
            doubtful = named != positive and re.fullmatch(r"(?i)x?\d", str(name))
        if doubtful:
            choices = " or ".join(f"prob_{label}" for label in self.target.classes)
            raise BadInput(
                f"The probabilities in the column {name!r} of {self.table.path} may not be those "
                f"of the positive class, {positive!r}. Name the column {choices}."
            )
        return positive if named is None else named

    def _class_named_by(self, name: Any) -> Label | None:
        """Return the class that a column is named after, as yes, prob_yes or .pred_yes, or None."""
        affixes = ("^$", *_AFFIXES, rf"^{re.escape(str(self.target.name))}[\s_.=:]")
        by_folded_name = {folded(label): label for label in self.target.classes}
        dotted = None
        for affix in affixes:
            text = re.sub(affix, "", str(name), flags=re.IGNORECASE)
            label = self._label(text)
            # A column named y or t is seldom about yes or true.
            if label is not None and (
                len(text) > 1 or text.isdigit() or text.casefold() in by_folded_name
            ):
                return label
            # R puts points where a name has spaces or dashes.
            if (
                "." in text
                and not text[0].isdigit()
                and len(by_folded_name) == len(self.target.classes)
            ):
                dotted = by_folded_name.get(folded(text), dotted)
        return dotted

    def _label(self, text: str) -> Label | None:
        """Return the class that a cell stands for, or None. A decimal comma is allowed."""
        return self.target.class_meant_by(re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", text))

    def _labels(self, name: Any) -> NDArray[Any] | None:
        """Read a column as the study's classes. Return None if it holds binary probabilities."""
        table, classes = self.table, self.target.classes
        codes, distinct = pd.factorize(table.cells(name).to_pandas())
        if all(self._label(text) is not None for text in distinct):
            found = {text: self._label(text) for text in distinct}
            other = [f"{text!r} as {c!r}" for text, c in found.items() if text != str(c)]
            if other:
                table.say(first_few(other))
            return np.asarray(np.array(list(found.values()), dtype=object)[codes])
        fractions = distinct.str.fullmatch(r"0?[.,]\d*[1-9]\d*|[\d.,]+[eE]-\d+").any()
        if fractions and self.target.positive is not None:
            return None
        unknown = np.array([self._label(text) is None for text in distinct])[codes]
        first = int(unknown.argmax())
        advice = "Probabilities need a column for each class. " if fractions else ""
        raise BadInput(
            f"The column {name!r} of {table.path} has a missing or unknown label in "
            f"{unknown.sum()} of {table.rows} rows, such as {distinct[codes[first]]!r} in row "
            f"{first + 1} of the data. {advice}The study's classes are "
            f"{first_few(map(repr, classes), 10)}."
        )

    def _numbers(self, name: Any) -> NDArray[np.float64]:
        """Read a column as finite numbers, or raise `BadInput` naming the first other cell."""
        column = self.table.column(name)
        values = column.values.astype(str) if column.values.dtype.kind in "bmM" else column.values
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
        if np.isfinite(numbers).all():
            return np.asarray(numbers)
        first = int(np.isfinite(numbers).argmin()) if column.misfit is None else column.misfit
        raise BadInput(
            f"The column {name!r} of {self.table.path} must hold finite numbers, but row "
            f"{first + 1} of the data has {str(self.table.cells(name)[first])!r}. Give a number "
            "for each row."
        )

    def _probabilities(self, proba_columns: dict[Any, Any], classes: list[Label]) -> NDArray[Any]:
        """Read a column of probabilities for each class. Of two, a missing one is the rest."""
        given = {label: self._numbers(name) for label, name in proba_columns.items()}
        for label, values in given.items():
            if (outside := (values < -1e-6) | (values > 1 + 1e-6)).any():
                raise BadInput(
                    f"The column {proba_columns[label]!r} of {self.table.path} has "
                    f"{values[outside][0]:g} in row {outside.argmax() + 1} of the data, which is "
                    "not a probability. Give numbers from 0 to 1, or leave the column out."
                )
        rest = 1 - next(iter(given.values()))
        return np.column_stack([given.get(label, rest) for label in classes])


def _labels_fit_probabilities(
    predicted: NDArray[Any], proba: NDArray[Any], classes: list[Label]
) -> bool:
    """Return whether each label is the likeliest class or, with two classes, fits one threshold."""
    own = predicted[:, None] == np.array(classes, dtype=object)
    if len(classes) > 2:
        return bool((proba[own] >= proba.max(axis=1)).all())
    flagged, passed = (proba[own[:, column], 1] for column in (1, 0))
    # The wrong class's probabilities have a message of their own.
    pairs = ((flagged, passed), (passed, flagged))
    return any(high.min(initial=1) >= low.max(initial=0) for high, low in pairs)


def check_column_order(codes: NDArray[Any], proba: Any, classes: Sequence[Label]) -> None:
    """Refuse probabilities whose columns fit the predicted labels only in another order.

    A label need not be the likeliest class, as under costs. So the refusal needs each label to go
    with a column of its own, and that order to explain nearly all of the disagreement.
    """
    predicted, rows, counts = np.unique(codes, return_inverse=True, return_counts=True)
    if len(classes) < 3 or len(predicted) < 2:
        return
    # For each predicted label and each column: in how many rows is that column the highest?
    highest = np.zeros((len(predicted), len(classes)))
    step = max(1, _CELLS_AT_ONCE // len(classes))
    for start in range(0, len(codes), step):
        block = proba[start : start + step]
        row, column = np.nonzero(block >= block.max(axis=1, keepdims=True))
        np.add.at(highest, (rows[start + row], column), 1)
    places = np.arange(len(predicted))
    misfits = len(codes) - highest[places, predicted].sum()
    if misfits < _FEWEST_MISFITS:
        return
    from scipy.optimize import linear_sum_assignment

    columns = linear_sum_assignment(highest, maximize=True)[1]
    explained = highest[places, columns]
    if (explained / counts).mean() < 0.8 or 4 * (len(codes) - explained.sum()) > misfits:
        return
    worst = int((explained - highest[places, predicted]).argmax())
    raise BadInput(
        f"The probabilities contradict the labels in {misfits:.0f} of {len(codes)} rows: where "
        f"{classes[predicted[worst]]!r} is predicted, the column taken for "
        f"{classes[columns[worst]]!r} is the highest. Columns without names are taken in sorted "
        f"order, {first_few(map(repr, sorted(classes)), 10)}. ",
        Either(
            "Name them after their classes: proba=pandas.DataFrame(proba, columns=[...]).",
            f"Name each column after its class, as in prob_{classes[0]}.",
        ),
    )


def counts_up(table: FileTable, name: Any) -> bool:
    """Return whether the column numbers the rows from 0 or from 1."""
    values = table.column(name).values.to_numpy()
    return any(np.array_equal(values, np.arange(table.rows) + first) for first in (0, 1))


def comma_hint(table: FileTable) -> str:
    """Return advice if two headless columns may be one with a decimal comma, or else ""."""
    halves = not table.headed and len(table.names) == 2
    halves = halves and table.column(table.names[0]).values.dtype.kind == "i"
    return " If its commas are decimal marks, give --decimal comma." if halves else ""


def first_few(items: Iterable[str], most: int = 5) -> str:
    """Join the first `most` items with commas for a message, with "..." if there are more."""
    listed = list(items)
    return ", ".join(listed if len(listed) <= most else [*listed[:most], "..."])


def _as_value(cell: str) -> Any:
    """Return a cell as a number, a boolean or JSON if it reads as one, and else as text."""
    try:
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    except ValueError:
        return cell
