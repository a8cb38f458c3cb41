"""The data source for a Hugging Face `Dataset`. It never imports `datasets` itself.

The ledger keeps a table with the data set's columns, in which each large cell is replaced by its
hash. So the rows are recognised as a table's are, also after a tokenizer has added columns.
"""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from holdout_guard.data.sources.file_hashes import FileHasher
from holdout_guard.data.sources.file_source import opaque_links
from holdout_guard.data.sources.protocol import (
    CONTENT_HASH,
    DataSource,
    Manifest,
    SourceRequest,
    content_texts,
)
from holdout_guard.errors import Argument, BadInput, suggest
from holdout_guard.progress import with_progress

LABEL_NAMES = ("label", "labels")
_LONGEST_KEPT_TEXT = 1000
_BATCH_ROWS = 256


def is_instance(data: Any, *class_names: str) -> bool:
    """Return whether `data` is of one of these classes of `datasets`."""
    module = sys.modules.get("datasets")  # This may be a module of the user's own.
    return any(isinstance(data, getattr(module, name, ())) for name in class_names)


def refuse_streaming(argument: str, data: Any) -> None:
    """Raise `BadInput` if `data` is a streaming data set."""
    if is_instance(data, "IterableDataset", "IterableDatasetDict"):
        raise BadInput(
            f"{argument} is a streaming data set, whose rows can be neither listed nor read again "
            "by position. Load it without streaming=True, or seal a part of it: "
            "Dataset.from_list(list(stream.take(10_000)))."
        )


def label_column(dataset: Any, named: Any) -> Any:
    """Return the name of the labels' column: `named`, "label", "labels" or the only ClassLabel.

    Those two names stand for each other, since preparing data for a model often renames it.
    """
    usual = [name for name in LABEL_NAMES if name in dataset.features]
    if named is not None:
        return usual[0] if named in LABEL_NAMES and len(usual) == 1 else named
    typed = [name for name, kind in dataset.features.items() if is_instance(kind, "ClassLabel")]
    candidates = usual or typed
    return candidates[0] if len(candidates) == 1 else None


def column_values(dataset: Any, name: str) -> list[Any]:
    """Return a column's stored values, whatever format or transform the data set has."""
    return list(dataset.with_format("arrow").select_columns([name])[:][name].to_pylist())


def as_matrix(labels: list[Any]) -> Any:
    """Return labels that are lists of numbers of one length as a 2-D array, and others as None."""
    if not all(isinstance(each, list) and len(each) == len(labels[0]) for each in labels):
        return None
    is_numeric = all(isinstance(number, int | float) for each in labels for number in each)
    return np.array(labels) if is_numeric else None


class HuggingFaceSource(DataSource):
    """A `datasets.Dataset`. A row's id is its position."""

    kind = "hugging face"

    def __init__(self, dataset: Any, request: SourceRequest) -> None:
        self._dataset, self._freeform = dataset, request.freeform
        target = label_column(dataset, request.roles.target)
        self._roles = request.roles.replace(target=target, files=None)
        self._media = [
            field.name for field in dataset.features.arrow_schema if _is_media(field.type)
        ]
        self._hasher = FileHasher(str(Path.cwd()))
        self._hashes: Sequence[str] = ()
        self._is_kept_whole = True

    @classmethod
    def open(cls, data: Any, request: SourceRequest) -> Self | None:
        refuse_streaming(request.argument, data)
        if is_instance(data, "DatasetDict"):
            raise BadInput(f"{request.argument} has the splits {list(data)}. Pass one of them.")
        if not is_instance(data, "Dataset"):
            return None
        target = label_column(data, request.roles.target)
        if target is not None and target not in data.column_names and not request.text_columns:
            raise BadInput(
                Argument("target"),
                f" is {target!r}, but {request.argument} has no such column. ",
                suggest(target, data.column_names),
            )
        return cls(data, request)

    def manifest(self) -> Manifest:
        if not len(self._dataset):
            return Manifest(ids=())
        table = self._table(self._dataset)
        self._hashes = self._row_hashes(table)
        if self._media:
            table[CONTENT_HASH] = content_texts(_joined_hashes(table[self._media]))
            table = table.drop(columns=self._media)
        labels = None
        if self._roles.target in table and not self._freeform:
            labels = as_matrix(table[self._roles.target].tolist())
        return Manifest(
            ids=range(len(table)),
            labels=labels,
            hashes=self._hashes,
            table=table,
            table_is_whole=self._is_kept_whole,
            roles=self._roles,
        )

    def hashes(self, ids: Sequence[Any]) -> Sequence[str | None]:
        if not self._media:  # Arrow's tables never change, but the files that they name may.
            return [self._hashes[position] for position in ids]
        return self._row_hashes(self._table(self._dataset.select(ids)))

    def take(self, ids: Sequence[Any], *, labelled: bool) -> Any:
        taken = self._dataset.select(ids)
        if labelled:
            return taken
        hidden = (self._roles.target, self._roles.weights)
        taken = taken.remove_columns([name for name in taken.column_names if name in hidden])
        if not self._media:
            return taken
        renamed = taken.with_format("arrow").map(
            self._with_opaque_paths,
            batched=True,
            batch_size=_BATCH_ROWS,
            keep_in_memory=True,
            features=taken.features,
            new_fingerprint=f"{taken._fingerprint}-opaque",
        )
        own = taken.format
        return renamed.with_format(
            own["type"], own["columns"], own["output_all_columns"], **own["format_kwargs"]
        )

    def class_names(self) -> Sequence[str]:
        kind = self._dataset.features.get(self._roles.target)
        return tuple(kind.names) if is_instance(kind, "ClassLabel") else ()

    @classmethod
    def concatenate(cls, pieces: Sequence[Any]) -> Any:
        return sys.modules["datasets"].concatenate_datasets(list(pieces))

    def _table(self, dataset: Any) -> pd.DataFrame:
        """Return the rows as a frame, with hashes for nested cells, bytes and long texts."""
        roles = set(self._roles.as_dict().values())
        stored, pieces = dataset.with_format("arrow"), []
        starts = range(0, len(dataset), _BATCH_ROWS)
        for start in with_progress(starts, "Hashing rows", len(starts)):
            batch = stored[start : start + _BATCH_ROWS]
            pieces.append(
                {
                    name: batch[name] if name in roles else self._kept(name, batch[name])
                    for name in batch.column_names
                }
            )
        table = pa.concat_tables(map(pa.table, pieces))
        frame = table.to_pandas(ignore_metadata=True)
        for name in roles & set(table.column_names):
            if pa.types.is_nested(table[name].type):
                frame[name] = pd.Series(table[name].to_pylist(), dtype=object)
        return frame

    def _kept(self, name: str, column: Any) -> Any:
        """Return a column of one batch as the ledger keeps it."""
        kind = column.type
        if pa.types.is_primitive(kind) or pa.types.is_null(kind):
            return column
        cells = column.to_pylist()
        if name in self._media:
            kept = self._media_hashes(cells)
        else:
            kept = [cell if _is_short_text(cell) else f"#{_hash(cell)}" for cell in cells]
        self._is_kept_whole &= kept == cells
        return pa.array(kept, pa.large_string())

    def _media_hashes(self, cells: list[Any]) -> list[Any]:
        """Return the hash of each image or recording, whether it is in the table or in a file."""
        return [
            self._hasher.hash_of(cell["path"])
            if _is_local_file(cell)
            else _hash((cell and cell["bytes"]) or cell)
            for cell in cells
        ]

    def _row_hashes(self, table: pd.DataFrame) -> list[str]:
        features = [name for name in table.columns if name != self._roles.target]
        if not features:
            raise BadInput(
                "The data set has no column beside its labels. Add the column that the model reads."
            )
        return [f"{each:016x}" for each in pd.util.hash_pandas_object(table[features], index=False)]

    def _with_opaque_paths(self, batch: Any) -> Any:
        """Return a batch without the paths of its images or recordings, which may name a class."""
        for name in self._media:
            cells = batch[name].to_pylist()
            files = [cell for cell in cells if _is_local_file(cell)]
            paths = [cell["path"] for cell in files]
            links = opaque_links(self.kind, paths, self._media_hashes(files))
            for cell, link in zip(files, links, strict=True):
                cell["path"] = str(link)
            for cell in cells:
                if cell and cell["bytes"] is not None:
                    cell["path"] = None
            position = batch.column_names.index(name)
            batch = batch.set_column(position, name, pa.array(cells, batch[name].type))
        return batch


def _is_media(kind: Any) -> bool:
    """Return whether an Arrow type is how `datasets` stores an image, a recording or a video."""
    return bool(pa.types.is_struct(kind)) and {field.name for field in kind} == {"bytes", "path"}


def _is_local_file(cell: Any) -> bool:
    return bool(cell and cell["bytes"] is None and cell["path"] and "://" not in cell["path"])


def _is_short_text(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and len(cell) <= _LONGEST_KEPT_TEXT)


def _hash(cell: Any) -> str:
    content = cell if isinstance(cell, bytes) else msgspec.msgpack.encode(cell, enc_hook=str)
    return hashlib.sha256(content).hexdigest()


def _joined_hashes(columns: pd.DataFrame) -> list[str]:
    return ["".join(row) for row in columns.itertuples(index=False)]
