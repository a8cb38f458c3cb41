"""Finds the score on which a script made a checkpoint depend, as in `if accuracy > best:`."""

import ast
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import Any

from holdout_guard.watcher.variables import Role, is_installed, magnitude, roles_of, words_of

_RECORD_WORDS = {"best", "lowest", "highest"}
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq)
_VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)


@dataclass(frozen=True)
class DecidingScore:
    """A score that had to beat a record."""

    numbers: set[float]
    """The magnitudes of the numbers that it was worked out from, or else its own."""
    roles: set[Role]
    """What the script's names say that it was measured on."""


def deciding_scores(frames: Sequence[FrameType]) -> Iterator[DecidingScore]:
    """Yield the scores that had to beat a record for these lines to run."""
    own = [frame for frame in frames if not is_installed(frame)]
    variables = ChainMap(*(dict(f.f_locals) for f in own), *(f.f_globals for f in own))
    for frame in own:
        source = "".join(linecache.getlines(frame.f_code.co_filename))
        for score, formula in _challengers(source, frame.f_lineno):
            roles = roles_of([ast.unparse(score)]) or roles_of([ast.unparse(formula)])
            if numbers := _numbers(formula, variables) or _numbers(score, variables):
                yield DecidingScore(numbers, roles)


def _numbers(expression: ast.AST, variables: Mapping[str, Any]) -> set[float]:
    """Return the magnitudes of the numbers that an expression's variables have now."""
    numbers = set()
    for node in (node for node in ast.walk(expression) if isinstance(node, _VARIABLES)):
        with suppress(LookupError, TypeError, ValueError):
            numbers.add(magnitude(_value(node, variables)))
    return {number for number in numbers if number is not None}


def _value(node: ast.AST, variables: Mapping[str, Any]) -> Any:
    """Return a variable, an attribute or an entry with a constant key, without running any code."""
    if isinstance(node, ast.Name):
        return variables[node.id]
    if isinstance(node, ast.Attribute):
        return vars(_value(node.value, variables))[node.attr]
    if isinstance(node, ast.Subscript):
        container = _value(node.value, variables)
        if isinstance(container, dict):
            return dict.get(container, ast.literal_eval(node.slice))
        if isinstance(container, list | tuple):
            return container[ast.literal_eval(node.slice)]
    return None


@lru_cache(maxsize=256)
def _challengers(source: str, line: int) -> list[tuple[ast.expr, ast.expr]]:
    """Return each expression that is compared with a record on the way to a line, with its formula.

    A condition that is a variable, such as `is_best`, stands for what the file assigns to it.
    """
    nodes = _nodes(source)
    assignments = [pair for node in nodes for pair in _assignments(node)]
    conditions = list(_conditions(nodes, line))
    flags = {text for condition in conditions for text in _variables(condition)}
    conditions += [value for target, value in assignments if target in flags]
    found = []
    for node in (node for condition in conditions for node in ast.walk(condition)):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], _COMPARISONS):
            left, right = node.left, node.comparators[0]
            scores = [
                score
                for score, record in ((left, right), (right, left))
                if _is_record(record, score, assignments)
            ]
            if len(scores) == 1:
                found.append((scores[0], _formula(scores[0], nodes)))
    return found


def _conditions(nodes: list[ast.AST], line: int) -> Iterator[ast.expr]:
    """Yield the condition of each `if` around a line, and of each that may skip over the line."""
    for node in nodes:
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            if isinstance(node, ast.If):
                yield node.test
            for each in getattr(node, "body", ()):
                is_earlier_if = isinstance(each, ast.If) and each.lineno < line
                if is_earlier_if and isinstance(each.body[-1], ast.Return | ast.Continue):
                    yield each.test


def _is_record(record: ast.expr, score: ast.expr, assignments: list[tuple[str, ast.expr]]) -> bool:
    """Return whether one side of a comparison is the best that the other side has been.

    It is if it is called best, is a call of `max` or `min`, or is somewhere set to the other side.
    A limit such as `max_epochs` is none of these.
    """
    called = {ast.unparse(n.func).split(".")[-1] for n in ast.walk(record) if type(n) is ast.Call}
    if called & {"max", "min"} or _RECORD_WORDS & set(words_of(ast.unparse(record))):
        return True
    kept, challenging = _variables(record), _variables(score) - _variables(record)
    return any(
        target in kept and challenging & _variables(value) and not _is_arithmetic(value)
        for target, value in assignments
    )


def _formula(score: ast.expr, nodes: list[ast.AST]) -> ast.expr:
    """Return the arithmetic that alone defines a score, as `total / len(loader)`, or the score."""
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]

    def scope(line: int) -> list[ast.FunctionDef]:
        return [each for each in functions if each.lineno <= line <= (each.end_lineno or 0)]

    text = ast.unparse(score)
    values = [
        value
        for node in nodes
        for target, value in _assignments(node)
        if target == text and _variables(value) and scope(value.lineno) == scope(score.lineno)
    ]
    return values[0] if len(values) == 1 and _is_arithmetic(values[0]) else score


def _is_arithmetic(expression: ast.expr) -> bool:
    """Return whether an expression only calculates with plain variables, constants and lengths."""

    def is_operand(node: ast.expr) -> bool:
        is_length = isinstance(node, ast.Call) and ast.unparse(node.func) == "len"
        return is_length or isinstance(node, ast.Name | ast.Constant) or _is_arithmetic(node)

    return (
        isinstance(expression, ast.BinOp)
        and is_operand(expression.left)
        and is_operand(expression.right)
    )


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield the text of each variable that a statement sets, with the expression that it gets."""
    if isinstance(node, ast.AugAssign):
        update = ast.BinOp(node.target, node.op, node.value)
        yield ast.unparse(node.target), ast.copy_location(update, node)
    if not isinstance(node, ast.Assign):
        return
    for target in node.targets:
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        values = [node.value] * len(targets)
        if isinstance(node.value, ast.Tuple) and len(node.value.elts) == len(targets):
            values = node.value.elts
        yield from zip(map(ast.unparse, targets), values, strict=True)


def _variables(node: ast.AST) -> set[str]:
    """Return the text of each whole variable in an expression, such as `self.best` or `loss[0]`."""
    if isinstance(node, _VARIABLES):
        return {ast.unparse(node)}
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):  # `loss.item()` has the variable `loss`, and `float(loss)` too.
        children = [*node.args, *([node.func.value] if type(node.func) is ast.Attribute else [])]
    return {text for child in children for text in _variables(child)}


@lru_cache(maxsize=16)
def _nodes(source: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except SyntaxError:  # A notebook's cell with magics.
        return []
