"""The data source for files: a folder with a folder for each class, or a table of paths."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from holdout_guard.data.sources import containers, folder, images
from holdout_guard.data.sources.file_hashes import FileHasher, private_folder
from holdout_guard.data.sources.protocol import (
    CONTENT_HASH,
    DataSource,
    Manifest,
    SourceRequest,
    content_texts,
)
from holdout_guard.data.sources.table import TableSource
from holdout_guard.data.sources.table_file import TableFileSource
from holdout_guard.errors import Argument, BadInput, LedgerError, suggest

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
SERVED = "served files"
"""The kind of a reference that has only a file's opaque name, and no place."""


class FileSource(DataSource):
    """Files that stay where they are. A row's id is its file's path from `root`."""

    kind = "files"

    def __init__(self, root: str, column: Any = None) -> None:
        """`column` is the name of the table's column of paths, or None for a folder."""
        self.root, self.column = root, column
        self._hasher = FileHasher(root)
        self._manifest = Manifest(ids=())

    @classmethod
    def open(cls, data: Any, request: SourceRequest) -> Self | None:
        if (root := folder.as_folder(data)) is not None:
            return cls._of_folder(root, request)
        if request.roles.files is None:
            return None
        table = TableFileSource.open(data, request) or TableSource.open(data, request)
        return None if table is None else cls._of_table(table, request)

    @classmethod
    def _of_folder(cls, root: Path, request: SourceRequest) -> Self:
        for role in ("key", "time", "weights"):
            if getattr(request.roles, role) is not None:
                raise BadInput(
                    Argument(role),
                    f" names a column, and the folder {root} has none. Seal a table, and name its "
                    "column of paths with ",
                    *(Argument("files", ""), "."),
                )
        names, labels = folder.labelled_files(root, is_training_data=request.text_columns is None)
        pattern = request.roles.groups
        groups = None if pattern is None else folder.groups_in(root, names, pattern)
        source = cls(str(root))
        roles = request.roles.replace(target=request.roles.target or "label", files=None)
        source._manifest = replace(
            source._hashed(names), labels=labels, groups=groups, roles=roles, path=str(root)
        )
        return source

    @classmethod
    def _of_table(cls, table: DataSource, request: SourceRequest) -> Self:
        listed = table.manifest()
        frame, roles = table.take(listed.ids, labelled=True), listed.roles or request.roles
        column = roles.files
        names = _paths_in(frame, column, listed.path or request.argument)
        if column in (roles.key, roles.target, roles.groups):
            raise BadInput(
                f"The column {column!r} has the paths, which may spell out the labels and are not "
                "handed out. So it cannot also be the target, the key or the groups. Name another "
                "column."
            )
        root = Path.cwd()
        if listed.path and names and (Path(listed.path).parent / names[0]).exists():
            root = Path(listed.path).parent.resolve()
        source = cls(str(root), column)
        hashed = source._hashed(names)
        kept = containers.with_column_replaced(
            frame, column, CONTENT_HASH, content_texts(hashed.hashes or ())
        )
        source._manifest = replace(hashed, table=kept, roles=roles, path=listed.path)
        return source

    def _hashed(self, names: list[str]) -> Manifest:
        """Return the manifest of these files, with nothing but what their content gives."""
        decode = len(names) <= images.MOST_DECODED and images.can_decode()
        files = self._hasher.hash_all(names, decode=decode)
        appearances = [file.appearance or images.NO_APPEARANCE for file in files] if decode else []
        return Manifest(
            ids=names,
            hashes=[file.hash for file in files],
            appearances=appearances if any(appearances) else None,
        )

    def manifest(self) -> Manifest:
        return self._manifest

    def hashes(self, ids: Sequence[Any]) -> Sequence[str | None]:
        return self._hasher.current_hashes(ids)

    def describe(self, row_id: Any) -> str:
        return self._hasher.path_of(row_id)

    def take(self, ids: Sequence[Any], *, labelled: bool) -> list[Path]:
        """Return the files' paths, or without `labelled`, links to them under opaque names."""
        paths = [self._hasher.path_of(name) for name in ids]
        if labelled:
            return list(map(Path, paths))
        return opaque_links(self.root, paths, [file.hash for file in self._hasher.hash_all(ids)])

    def with_columns(self, taken: Any, table: Any) -> Any:
        if self.column is None:
            return taken
        return containers.with_column_replaced(
            table, CONTENT_HASH, self.column, list(map(str, taken))
        )

    def location(self) -> str:
        return location_of(self.root, self.column)

    @classmethod
    def reopen(cls, location: str) -> Self:
        return cls(root_at(location), column_at(location))


def location_of(root: str, column: Any) -> str:
    """Return the location of files in a folder, which a table names in `column` unless None."""
    return json.dumps([root, column])


def root_at(location: str) -> str:
    return str(json.loads(location)[0])


def column_at(location: str) -> Any:
    return json.loads(location)[1]


def _paths_in(frame: Any, column: Any, name: str) -> list[str]:
    """Return a column's paths as text. Raise `BadInput` if there is no such column of paths."""
    columns = containers.column_names(frame)
    if columns.count(column) != 1:
        raise BadInput(
            Argument("files"),
            f" is {column!r}, but {name} has no such column. {suggest(column, columns)}",
        )
    paths = containers.as_array(frame[column]).tolist()
    for row, path in enumerate(paths, start=1):
        if not isinstance(path, str | os.PathLike) or not str(path).strip() or "\0" in str(path):
            raise BadInput(
                f"Row {row} of {name} has {path!r} as its {column!r}, which is not a path. "
                "Correct that cell, or drop its row."
            )
    return list(map(str, paths))


def opaque_names(paths: Iterable[str], hashes: Iterable[str]) -> list[str]:
    """Name each file by its hash and its suffix. Further copies of one file get a number too."""
    names, copies = [], Counter[str]()
    for path, digest in zip(paths, hashes, strict=True):
        copies[digest] += 1
        number = f"-{copies[digest]}" if copies[digest] > 1 else ""
        names.append(f"{digest[:32]}{number}{_suffix(path)}")
    return names


def _suffix(path: str) -> str:
    """Return the suffix that names a file's format, such as ".png" or ".nii.gz", or else ""."""
    suffixes = [each.lower() for each in Path(path).suffixes]
    kept = suffixes[-2:] if suffixes and suffixes[-1] in _COMPRESSED else suffixes[-1:]
    return "".join(each for each in kept if each[1:].isalnum() and len(each) <= 8)


def opaque_links(key: str, paths: Sequence[str], hashes: Sequence[str]) -> list[Path]:
    """Return a link to each file, under a name that tells nothing, in the user's state folder."""
    place = private_folder("links", key)
    links = [place / name for name in opaque_names(paths, hashes)]
    try:
        place.mkdir(0o700, parents=True, exist_ok=True)
        for link, path in zip(links, paths, strict=True):
            _point(link, Path(path).absolute())
    except OSError as error:
        raise LedgerError(
            f"Cannot make links to the sealed files in {place}: {error.strerror}. Set "
            "GUARD_STATE_DIR to a folder that you can write to."
        ) from None
    return links


def _point(link: Path, target: Path) -> None:
    """Make `link` lead to `target`. Windows gets a copy, since a link needs a privilege there."""
    if os.name == "nt":
        shutil.copyfile(target, link)
    elif not link.is_symlink() or link.readlink() != target:
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):  # Another process was first.
            link.symlink_to(target)
