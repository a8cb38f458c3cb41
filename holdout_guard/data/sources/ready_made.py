"""Finds the splits that come with the data: a `DatasetDict`'s, or train/, val/ and test/."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from holdout_guard.data.sources import folder, hugging_face
from holdout_guard.errors import Argument, BadInput, warn

_WORDS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validation", "dev"},
    "test": {"test", "testing"},
}


def unpack(data: Any, target: Any, given: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """Return the data for "train", "validation" and "test". A part that there is none of is None.

    A split without labels is left out with a warning, and so is one whose name gives it no part.

    Args:
        data: What was passed to `seal`. Data without splits of its own is all "train".
        target: The name of the labels' column, or None.
        given: The arguments for "validation" and "test": each one's data and size, or None.

    Raises:
        BadInput: It is unclear which split is which, or an argument asks for a part that the data
            has already.
    """
    parts = {"train": data} | {part: own for part, (own, _) in given.items()}
    splits = _splits_of(data)
    if splits is None:
        return parts
    names = {part: _name_of(part, splits) for part in _WORDS}
    if names["train"] is None:
        raise BadInput(
            f"The data has the splits {list(splits)}, and none is named train. Pass the training "
            "rows as the data, and the test set as ",
            *(Argument("test_data", ""), "."),
        )
    parts["train"] = splits[names["train"]]
    unused = {
        name: split
        for name, split in splits.items()
        if not any(_is_same(split, own) for own in parts.values())
    }
    for part, (own, size) in given.items():
        if (name := names[part]) not in unused:
            continue
        split = unused.pop(name)
        if not _has_labels(split, parts["train"], target):
            if own is None and size is None:
                _warn_of_no_labels(name, part)
        elif own is None and size is None:
            parts[part] = split
        else:
            argument = Argument(f"{part}_size" if own is None else f"{part}_data")
            raise BadInput(
                f"The data has a split of its own, {name!r}. Leave out ",
                *(argument, ", or pass only the training rows as the data."),
            )
    if unused:
        warn(
            f"These splits of the data are left out: {list(unused)}. Only a training, a "
            "validation and a test split are used."
        )
    return parts


def _warn_of_no_labels(name: str, part: str) -> None:
    if part != "test":
        warn(f"The split {name!r} has no labels, so it is left out.")
        return
    warn(
        f"The split {name!r} has no labels, so the test set is drawn from the training rows. To "
        "test on another split, such as the validation set, pass that as ",
        *(Argument("test_data", ""), "."),
    )


def _splits_of(data: Any) -> dict[str, Any] | None:
    """Return the data's own splits by name, or None if it has none."""
    members = list(data.values()) if isinstance(data, dict) else []
    if members and all(hugging_face.is_instance(each, "Dataset") for each in members):
        return {str(name): split for name, split in data.items()}
    root = folder.as_folder(data)
    if root is None:
        return None
    children = {child.name: child for child in folder.subfolders(root)}
    named = [name for name in children if any(_is_named(part, name) for part in _WORDS)]
    has_train = any(_is_named("train", name) for name in named)
    if has_train and len(named) == len(children):
        return children
    # A class may be called "train" or "valid" too, but then its folder has no class folders in it.
    nested = [name for name in named if folder.subfolders(children[name])]
    if not nested:
        return None
    if has_train and len(named) > 1:
        return children
    raise BadInput(
        f"{children[nested[0]]} may be a class or a split. If it is a class, rename it. Otherwise "
        "pass the folder with the training rows' classes as the data, and any test set as ",
        *(Argument("test_data", ""), "."),
    )


def _is_named(part: str, name: str) -> bool:
    """Return whether a name such as "Training" or "seg_test" has a word for this part."""
    return bool(_WORDS[part] & set(re.findall("[a-z]+", name.lower())))


def _name_of(part: str, splits: Mapping[str, Any]) -> str | None:
    """Return the name of the only split for this part, or None. A name of one word comes first."""
    names = [name for name in splits if _is_named(part, name)]
    names = [name for name in names if name.lower() in _WORDS[part]] or names
    if len(names) > 1:
        raise BadInput(
            f"The splits {names} could each be the {part} set. Pass the training rows as the "
            "data, and the others as ",
            *(Argument("validation_data", ""), " and ", Argument("test_data", ""), "."),
        )
    return names[0] if names else None


def _is_same(split: Any, given: Any) -> bool:
    if isinstance(split, Path):
        return split.resolve() == folder.as_folder(given)
    return split is given


def _has_labels(split: Any, train: Any, target: Any) -> bool:
    """Return False if a split has no labels, or only one that no training row has."""
    labels = _distinct_labels(split, target)
    if len(labels) > 1:
        return True
    trained = _distinct_labels(train, target)
    # Training rows without labels are an error of their own, which sealing explains.
    return not trained or bool(labels & trained)


def _distinct_labels(split: Any, target: Any) -> set[str]:
    if isinstance(split, Path):
        return {child.name for child in folder.subfolders(split)}
    column = hugging_face.label_column(split, target if isinstance(target, str) else None)
    if column not in split.column_names:
        return set()
    return set(map(repr, hugging_face.column_values(split, column)))
