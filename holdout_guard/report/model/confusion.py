"""The confusion matrix, and the ratios that follow from it."""

from dataclasses import dataclass

from holdout_guard.ledger.records import Label, Scores


@dataclass(frozen=True)
class Confusion:
    """The confusion matrix of a `Result`.

    Only a binary task has `tp`, `fp`, `fn` and `tn`. For other tasks they raise `AttributeError`.

    Attributes:
        labels: The classes, in the order of the matrix.
        matrix: `matrix[i][j]` counts the rows of class `labels[i]` that were predicted as
            `labels[j]`.
        positive: The positive class of a binary task. None for other tasks.

    Examples:
        >>> confusion = study.test.evaluate(model).confusion
        >>> confusion.labels, confusion.matrix
        ((0, 1), ((32, 7), (4, 57)))
    """

    labels: tuple[Label, ...]
    matrix: tuple[tuple[int, ...], ...]
    positive: Label | None

    @property
    def tp(self) -> int:
        """The number of true positives: positive rows that were predicted as positive.

        Examples:
            >>> study.test.evaluate(model).confusion.tp
            57
        """
        return self._cell(actual=True, predicted=True)

    @property
    def fp(self) -> int:
        """The number of false positives: negative rows that were predicted as positive.

        Examples:
            >>> study.test.evaluate(model).confusion.fp
            7
        """
        return self._cell(actual=False, predicted=True)

    @property
    def fn(self) -> int:
        """The number of false negatives: positive rows that were predicted as negative.

        Examples:
            >>> study.test.evaluate(model).confusion.fn
            4
        """
        return self._cell(actual=True, predicted=False)

    @property
    def tn(self) -> int:
        """The number of true negatives: negative rows that were predicted as negative.

        Examples:
            >>> study.test.evaluate(model).confusion.tn
            32
        """
        return self._cell(actual=False, predicted=False)

    def _cell(self, *, actual: bool, predicted: bool) -> int:
        if self.positive is None:
            raise AttributeError("Only a binary task has tp, fp, fn and tn. Use .matrix.")
        yes = self.labels.index(self.positive)
        return self.matrix[yes if actual else 1 - yes][yes if predicted else 1 - yes]


@dataclass(frozen=True)
class ClassFigures:
    """One class's size and ratios. A ratio is None where it is 0/0."""

    label: Label
    rows: int
    precision: float | None
    recall: float | None
    f1: float | None


def confusion_of(scores: Scores, positive: int | None) -> Confusion | None:
    """Return the confusion matrix of a set of scores, or None if the task has no classes.

    `positive` is the code of the positive class in a binary task.
    """
    if not scores.confusion:
        return None
    matrix = [[0] * len(scores.classes) for _ in scores.classes]
    for actual, predicted, count in scores.confusion:
        matrix[actual][predicted] = count
    label = None if positive is None else scores.classes[positive]
    return Confusion(scores.classes, tuple(map(tuple, matrix)), label)


def per_class(confusion: Confusion) -> list[ClassFigures]:
    """Return each class's number of rows, precision, recall and f1."""
    figures = []
    for code, column in enumerate(zip(*confusion.matrix, strict=True)):
        right, actual, predicted = column[code], sum(confusion.matrix[code]), sum(column)
        ratios = (
            _ratio(right, predicted),
            _ratio(right, actual),
            _ratio(2 * right, actual + predicted),
        )
        figures.append(ClassFigures(confusion.labels[code], actual, *ratios))
    return figures


def largest_share(confusion: Confusion) -> float:
    """Return the fraction of the rows that belong to the largest class."""
    sizes = list(map(sum, confusion.matrix))
    return max(sizes) / sum(sizes)


def undefined(confusion: Confusion | None) -> list[str]:
    """Return the names of the binary metrics that are 0/0, and so are reported as 0."""
    if confusion is None or confusion.positive is None:
        return []
    tp, fp, fn, tn = confusion.tp, confusion.fp, confusion.fn, confusion.tn
    totals = {"precision": tp + fp, "recall": tp + fn, "specificity": tn + fp, "f1": tp + fp + fn}
    return [name for name, total in totals.items() if not total]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
