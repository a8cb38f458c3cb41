"""A file of predictions as the arguments of `Holdout.score`. No label of the holdout is needed."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from holdout_guard.cli.terminal import alignment, exports
from holdout_guard.data import labels
from holdout_guard.data.dataset import Dataset
from holdout_guard.data.files import grid, names, texts
from holdout_guard.data.files.numerals import GAPS, is_numeral
from holdout_guard.data.files.options import Options
from holdout_guard.data.files.reading import read_table
from holdout_guard.data.files.table import Column, Table
from holdout_guard.errors import BadInput, suggest
from holdout_guard.problem import Label, Problem
from holdout_guard.records import Columns

_PREDICTION = (
    *("prediction", "predictions", "predicted", "predict", "pred", "preds", "ypred"),
    *("yhat", "predclass", "predictedclass", "predictedlabel", "label", "class", "target"),
)
_CHANCE = r"(pred(icted)?[\W_]*)?(probabilit(y|ies)|probas?|probs?|score|p)"
_AFFIX = re.compile(
    rf"^\W*({_CHANCE}|pred|class|x)[\W_]*?[\s_.(=:]?(?=-?\w)|[\W_]+{_CHANCE}$|\)$", re.I
)


@dataclass(frozen=True, eq=False)
class Submission:
    rows: Dataset
    columns: Columns
    problem: Problem

    def read(self, path: Path, options: Options, column: str | None) -> tuple[Any, Any]:
        """Labels or numbers in the holdout's order, and probabilities if the file has any."""
        keys = self._keys
        known = (column, self.columns.target, keys and keys.name, *_PREDICTION[:5], "probability")
        wanted = [str(name) for name in known if name is not None]
        table = read_table(path, options, wanted, lambda cells: self._is_headed(cells, wanted))
        if not table.rows:
            raise BadInput(f"{path} has no rows.")
        chosen = None if column is None else table.find(column)
        if column is not None and chosen is None:
            raise BadInput(f"{path} has no column {column!r}. {suggest(column, table.names)}")
        echoed = self._echoed_features(table, chosen)
        free = [name for name in table.names if name not in echoed and name != chosen]
        order, spent = alignment.align(table, keys, len(self.rows), free)
        if keys is None or not spent:
            self._check_order(table, echoed)
        free = [name for name in free if name not in spent]
        if self.problem.task == "regression":
            return _numbers(table, chosen or self._only(table, free))[order], None
        predicted, proba = self._classes(table, free, chosen)
        return predicted[order], None if proba is None else proba[order]

    @cached_property
    def _written(self) -> dict[str, Column]:
        return exports.columns_of(self.rows, self.columns.key)

    @cached_property
    def _keys(self) -> alignment.Keys | None:
        """A study without a key may have a named index that serves as one."""
        name = exports.key_name(self.rows, self.columns.key)
        index = getattr(self.rows.X, "index", None)
        indexed = isinstance(index, pd.Index) and index.name is not None and index.is_unique
        if self.rows.key is None and not indexed:
            return None
        key = self._written[name]
        plain = texts.of_series(key.values)
        written = plain if key.text is None else pc.coalesce(key.text, plain)
        return alignment.Keys(name, [texts.tidy(each).to_pandas() for each in (written, plain)])

    def _is_headed(self, cells: grid.Grid, wanted: list[str]) -> bool:
        first = cells.head(1)[0]
        one_more = cells.rows == len(self.rows) + 1
        if one_more and grid.is_numbering(first):
            cells.notes.append(f"{grid.shown(first)} as the header, as pandas writes it")
            return True
        if len(first) == 1 and self.problem.task != "regression":
            return not is_numeral(first[0]) and self._label(first[0]) is None
        if len(first) > 1 and one_more and all(self._label(cell) is not None for cell in first):
            return True
        return grid.has_header(cells, wanted)

    def _echoed_features(self, table: Table, chosen: Any) -> dict[Any, str]:
        """The columns that came from `guard features`, with their names there."""
        own = [name for name in self._written if not self._keys or name != self._keys.name]
        echoed = {name: found for name in table.names if (found := names.find(name, own))}
        others = set(table.names) - set(echoed) - {self._keys and self._keys.name}
        # The prediction itself may be named like a feature, as R's "x" is.
        return {n: f for n, f in echoed.items() if n != chosen} if others else {}

    def _check_order(self, table: Table, echoed: dict[Any, str]) -> None:
        """Without a key, the features that came back with the predictions show their order."""
        moved = []
        for name, own in echoed.items():
            ours, theirs = self._written[own].values, table.column(name).values
            if ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
                ours, theirs = (c.to_numpy(float, na_value=np.nan) for c in (ours, theirs))
            elif ours.dtype.kind == theirs.dtype.kind == "O":
                ours, theirs = (np.array(texts.of_series(c), dtype=object) for c in (ours, theirs))
            else:
                continue
            ours, theirs = pd.Series(ours), pd.Series(theirs)
            same = [c.sort_values(ignore_index=True) for c in (ours, theirs)]
            moved += [name] * (same[0].equals(same[1]) and not ours.equals(theirs))
        if moved:
            raise BadInput(
                f"The column {moved[0]!r} shows that the rows of {table.path} are not in the order "
                "of guard features. Keep that order, or give each row its key."
            )

    def _only(self, table: Table, free: list[Any]) -> Any:
        """The column of predictions: the only one, or the only one that is named so."""
        titles = (*_PREDICTION, names.folded(self.columns.target))
        named = [name for name in free if names.folded(name) in titles]
        if len(free) > 1 and len(named) == 1:
            table.say(f"the predictions in {named[0]!r}")
            return named[0]
        if len(free) == 1:
            return free[0]
        if not free:
            raise BadInput(f"{table.path} has no column of predictions. Add one.")
        raise BadInput(
            f"The predictions in {table.path} could be any of {(named or free)[:10]}. Name their "
            "column with --column."
        )

    def _classes(self, table: Table, free: list[Any], chosen: Any) -> tuple[Any, Any]:
        classes = sorted(self.problem.classes)
        chances = self._chance_columns(table, free)
        free = [name for name in free if name not in chances.values()]
        if chosen is None and (free or not chances):
            chosen = self._only(table, free)
        predicted = None if chosen is None else self._labels(table, chosen)
        if predicted is None and chosen is not None:
            chances = {self._class_in(chosen, self.problem.positive_label): chosen}
        if not chances:
            return predicted, None
        proba = _probabilities(table, chances, classes)
        likeliest = np.array(classes, dtype=object)[proba.argmax(axis=1)]
        said = ", ".join(f"{label!r} in {name!r}" for label, name in list(chances.items())[:5])
        rule = ", and the likeliest class as the prediction" * (predicted is None)
        table.say(f"the probability of {said}{', ...' * (len(chances) > 5)}{rule}")
        return likeliest if predicted is None else predicted, proba

    def _chance_columns(self, table: Table, free: list[Any]) -> dict[Any, Any]:
        """The column that holds each class's probabilities. Of two classes, one will do."""
        classes = sorted(self.problem.classes)
        numeric = [name for name in free if table.column(name).values.dtype.kind in "iuf"]
        named = [(self._class_in(name), name) for name in numeric]
        found = {label: name for label, name in named if label is not None and table.headed}
        if len(found) == len(classes) == sum(label is not None for label, _ in named):
            return found
        nameless = all(re.fullmatch(r"(?i)(column|[vx])?\d+", str(name)) for name in numeric)
        if nameless and len(numeric) == len(classes):
            sums = sum(table.column(name).values for name in numeric)
            if np.allclose(sums, 1, atol=0.021):
                return dict(zip(classes, numeric, strict=True))
        single = [
            name
            for label, name in named
            if (label is not None or re.fullmatch(_CHANCE, str(name), re.IGNORECASE))
            and (len(free) > 1 and name != self.columns.target)
        ]
        if len(classes) == 2 and len(single) == 1:
            return {self._class_in(single[0], self.problem.positive_label): single[0]}
        return {}

    def _class_in(self, name: Any, otherwise: Label | None = None) -> Label | None:
        """The class that a column is named after, as in yes, prob_yes or .pred_yes."""
        target = rf"(?i)^{re.escape(str(self.columns.target))}[\s_.=:]+"
        for text in (str(name), _AFFIX.sub("", str(name)), re.sub(target, "", str(name))):
            # A column named y or n is seldom about yes or no.
            own = [c for c in self.problem.classes if str(c).casefold() == text.casefold()]
            if (label := self._label(text)) is not None and (own or not text.isalpha() or text[1:]):
                return label
        return otherwise

    def _label(self, text: str) -> Label | None:
        return labels.meant_by(text, self.problem.classes)

    def _labels(self, table: Table, name: Any) -> NDArray[Any] | None:
        """None for a column of probabilities."""
        codes, distinct = pd.factorize(table.cells(name).to_pandas())
        found = [self._label(re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", text)) for text in distinct]
        if None not in found:
            other = [f"{t!r} as {c!r}" for t, c in zip(distinct, found, strict=True) if t != str(c)]
            table.say(*[", ".join(other[:5])] * bool(other))
            return np.asarray(np.array(found, dtype=object)[codes])
        numbers = table.column(name).values
        fractions = numbers.dtype.kind == "f" and (numbers.dropna() % 1 != 0).any()
        if fractions and self.problem.task == "binary":
            return None
        unknown = np.array([label is None for label in found])[codes]
        first, classes = int(unknown.argmax()), self.problem.classes
        advice = "Probabilities need a column for each class. " * bool(fractions)
        raise BadInput(
            f"The column {name!r} of {table.path} has a missing or unknown label in "
            f"{unknown.sum()} of {table.rows} rows, such as {distinct[codes[first]]!r} in row "
            f"{first + 1} of the data. {advice}The study's classes are "
            f"{', '.join(map(repr, classes[:10]))}{', ...' * (len(classes) > 10)}."
        )


def _numbers(table: Table, name: Any) -> NDArray[np.float64]:
    column = table.column(name)
    numbers = pd.to_numeric(column.values, errors="coerce").to_numpy(float, na_value=np.nan)
    if np.isfinite(numbers).all() and column.values.dtype.kind not in "mM":
        return np.asarray(numbers)
    first = int(np.isfinite(numbers).argmin()) if column.misfit is None else column.misfit
    cell = str(table.cells(name)[first])
    raise BadInput(
        f"The column {name!r} of {table.path} must hold finite numbers, but row {first + 1} of the "
        f"data has {cell!r}{', a missing value' * (cell in GAPS)}. Give a number for each row."
    )


def _probabilities(table: Table, chances: dict[Any, Any], classes: list[Label]) -> Any:
    """A column for each of the classes."""
    given = {label: _numbers(table, name) for label, name in chances.items()}
    for label, values in given.items():
        if (outside := (values < -1e-6) | (values > 1 + 1e-6)).any():
            raise BadInput(
                f"The column {chances[label]!r} of {table.path} has {values[outside][0]:g} in row "
                f"{outside.argmax() + 1} of the data, which is neither a probability, from 0 to 1, "
                f"nor one of the classes {classes[:10]}."
            )
    rest = 1 - next(iter(given.values()))
    return np.column_stack([given.get(label, rest) for label in classes])
