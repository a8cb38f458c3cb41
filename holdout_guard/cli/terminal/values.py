"""Sizes, costs, scores and parameters, from the words in which they are typed."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from holdout_guard.errors import BadInput


def size(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    if given is None:
        return None
    try:
        if given.endswith("%"):
            return float(given[:-1]) / 100
        return int(given) if given.isdecimal() else float(given)
    except ValueError:
        raise click.BadParameter(
            f"{given!r} is not a share, such as 0.2 or 20%, or a number of rows."
        ) from None


def costs(given: Sequence[str], label: Callable[[str], Any]) -> dict[Any, float] | None:
    """From fp=5,fn=20, the same as JSON, or ACTUAL:PREDICTED=COST."""
    found: dict[Any, float] = {}
    for text in given:
        try:
            if text.lstrip().startswith("{"):
                entries = list(json.loads(text).items())
            else:
                entries = [entry.rsplit("=", 1) for entry in text.split(",")]
            amounts = [(name.strip(), float(amount)) for name, amount in entries]
        except (ValueError, TypeError):
            raise BadInput(
                f"--costs is {text!r}. Write fp=5,fn=20, or ACTUAL:PREDICTED=COST for each pair "
                "of classes, with commas between them."
            ) from None
        for name, amount in amounts:
            cell = tuple(map(label, name.split(":", 1))) if ":" in name else name.lower()
            if found.setdefault(cell, amount) != amount:
                raise BadInput(f"--costs gives two costs for {name}. Leave one out.")
    return found or None


def fold_scores(given: Sequence[str]) -> list[float]:
    scores = []
    for word in " ".join(given).strip("[]").replace(", ", " ").split():
        if re.match(r"--|-[a-hj-z]", word):
            raise click.NoSuchOption(word)
        # 0.8,0.9 is two scores, but 0,8 could be one.
        parts = word.split(",") if "." in word else [word]
        try:
            scores += [float(part) for part in parts if part]
        except ValueError:
            raise BadInput(
                f"The score {word!r} is not a number. Write one for each fold, as in 0.81 0.79."
            ) from None
    return scores


def parameters(given: Sequence[str]) -> dict[str, Any]:
    """A value that is JSON, such as 3, 0.1 or true, keeps that type. Any other is text."""
    found: dict[str, Any] = {}
    for entry in given:
        name, sign, text = entry.partition("=")
        if not sign or not name:
            raise BadInput(f"--param is {entry!r}. Write a name and a value, as in depth=3.")
        if name in found:
            raise BadInput(f"--param gives {name} twice. Leave one out.")
        words = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false", "None": "null"}
        try:
            found[name] = json.loads(words.get(text, text))
        except ValueError:
            found[name] = text
    return found
