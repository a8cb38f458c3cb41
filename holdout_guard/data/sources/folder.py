"""Lists the files of a folder that has a folder for each class."""

import os
import re
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from holdout_guard.data.files import parquet
from holdout_guard.data.sources import images
from holdout_guard.errors import Argument, BadInput, warn
from holdout_guard.text import counted

_SYSTEM_FILES = {"Thumbs.db", "thumbs.db", "desktop.ini", "Desktop.ini", "__MACOSX", "Icon\r"}


def as_folder(data: Any) -> Path | None:
    """Return `data` as an absolute path if it names a folder, unless that is a Parquet table."""
    if not isinstance(data, str | os.PathLike) or not os.fspath(data):
        return None
    path = os.path.expanduser(data)  # noqa: PTH111 (Path's raises for an unknown user)
    if not os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        return None
    folder = Path(path).resolve()
    return None if parquet.is_table_in_parts(folder) else folder


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder, sorted by name, without hidden ones."""
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def labelled_files(root: Path, *, is_training_data: bool) -> tuple[list[str], list[str]]:
    """Return each file's path from `root`, and the name of its class's folder.

    Hidden files and those of an operating system are skipped. Where at least half of the files are
    images, the others are left out with a warning.

    Raises:
        BadInput: There are no class folders, or one that the training rows need is empty.
    """
    entries = _entries(root)
    classes = [entry.name for entry in entries if entry.is_dir()]
    if len(classes) < (2 if is_training_data else 1):
        raise BadInput(
            f"{root} has {counted(len(classes), 'folder')} in it, and needs a folder for each "
            "class. If the labels are in a table, seal that table, and name its column of paths "
            "with ",
            *(Argument("files", ""), "."),
        )
    by_class = {name: list(_files_in(root / name, f"{name}/", {root})) for name in classes}
    _keep_only_images(root, by_class)
    if loose := [e.name for e in entries if images.is_image(e.name) and not e.is_dir()]:
        warn(
            f"Left out {counted(len(loose), 'image')} in no class's folder: "
            f"{_first(root, loose)}. To use an image, move it into the folder of its class."
        )
    if is_training_data and (empty := [name for name in classes if not by_class[name]]):
        # Other loaders would number the classes with this one, and a model's outputs would shift.
        raise BadInput(f"The class folder {root / empty[0]} is empty. Fill or remove it.")
    names = [name for files in by_class.values() for name in files]
    if not _is_unicode("".join(names)):
        name = next(name for name in names if not _is_unicode(name))
        raise BadInput(f"The name of {os.fsencode(root / name)!r} is not valid UTF-8. Rename it.")
    return names, [label for label, files in by_class.items() for _ in files]


def _is_unicode(name: str) -> bool:
    """Return False if a name has bytes that the file system's encoding could not decode."""
    return name.isascii() or not re.search("[\ud800-\udfff]", name)


def pattern_as_text(groups: Any) -> Any:
    """Return a compiled regular expression as text, with its flags. Return anything else as is."""
    if not isinstance(groups, re.Pattern):
        return groups
    flags = "".join(letter for letter in "aimsx" if groups.flags & re.RegexFlag[letter.upper()])
    return f"(?{flags}){groups.pattern}" if flags else groups.pattern


def groups_in(root: Path, names: list[str], pattern: Any) -> list[str]:
    """Return what a regular expression captures in each path, or else all that it matches.

    Raises:
        BadInput: The pattern is no regular expression, or a path does not match it.
    """
    try:
        search = re.compile(str(pattern)).search
    except re.error as error:
        raise BadInput(
            Argument("groups"), f" is {pattern!r}, which is not a regular expression: {error}."
        ) from None
    groups = []
    for name in names:
        found = search(name)
        if found is None or not found[0]:
            raise BadInput(
                Argument("groups"),
                f" is {pattern!r}, which is not found in the path {name} of {root}. For a folder, "
                "it is a regular expression that finds the group in every file's path.",
            )
        groups.append("/".join(filter(None, found.groups())) or found[0])
    return groups


def _keep_only_images(root: Path, by_class: dict[str, list[str]]) -> None:
    """Remove the files that are no images, if at least half of all files are."""
    others = [name for files in by_class.values() for name in files if not images.is_image(name)]
    if others and 2 * len(others) <= sum(map(len, by_class.values())):
        warn(f"Left out {counted(len(others), 'file')} among the images: {_first(root, others)}.")
        for files in by_class.values():
            files[:] = filter(images.is_image, files)


def _first(root: Path, names: list[str]) -> str:
    return str(root / names[0]) + (f" and {len(names) - 1:,} more" if names[1:] else "")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Return a folder's entries by name, without hidden files and an operating system's own."""
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if e.name[0] != "." and e.name not in _SYSTEM_FILES]
    except OSError as error:
        raise BadInput(f"Cannot read the folder {folder}: {error.strerror}.") from None
    for entry in filter(os.DirEntry.is_symlink, kept):
        if not os.path.exists(entry):  # noqa: PTH110 (never raises)
            raise BadInput(f"Cannot read {entry.path}: it is a broken link. Restore or remove it.")
    return sorted(kept, key=attrgetter("name"))


def _files_in(folder: Path, prefix: str, ancestors: set[Path]) -> Iterator[str]:
    """Yield the path of each file at any depth below a folder, following links."""
    real = folder.resolve()
    if real in ancestors:
        raise BadInput(f"{folder} is a link to a folder that contains it. Remove the link.")
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files_in(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name
