"""Rows that are sealed by reference: what the ledger keeps of them, and how they are fetched.

The ledger keeps two frames with one row for each of the source's. The content frame has the row's
hash, or the manifest's table, and stands in for its features when rows are matched and split. The
reference frame says where the row is, and plays no part in its identity, so data that has moved
keeps its split.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.sources import containers, file_source, images, registry
from holdout_guard.data.sources.protocol import CONTENT_HASH, DataSource, Manifest, content_texts
from holdout_guard.errors import BadInput, LedgerError
from holdout_guard.text import counted

_IN_MEMORY = "memory:"

_sources_in_memory: dict[str, DataSource] = {}
"""The sources without a location that this process has sealed, by a digest of their manifest."""


def content_frame(hashes: Sequence[str | None]) -> pd.DataFrame:
    """Return the stand-in for the features of rows with these hashes."""
    return pd.DataFrame({CONTENT_HASH: content_texts(hashes)}, dtype=object)


def hashes_in(content: Any) -> NDArray[Any]:
    """Return the hashes in a content frame, which are equal for copies of one file or record."""
    return np.asarray(content[CONTENT_HASH])


def has_hashes(features: Any) -> bool:
    """Return whether these features have a hash in place of each row's file or record."""
    return CONTENT_HASH in containers.column_names(features)


def sealed_hashes(content: Any, references: pd.DataFrame) -> NDArray[Any]:
    """Return the manifest's hash of each row, which is stored in one of the two frames."""
    return np.asarray(references["hash"]) if "hash" in references else hashes_in(content)


def reference_frame(source: DataSource, manifest: Manifest) -> pd.DataFrame:
    """Return the kind and location of each row's source, the row's id there, and its appearance.

    A source without a location is kept alive for the rest of the process, so that `fetch` finds it.
    """
    ids, location = list(manifest.ids), source.location()
    if location is None:
        location = _IN_MEMORY + _digest(source.kind, manifest)
        _sources_in_memory[location] = source
    frame = located(source.kind, location, ids)
    if manifest.appearances is not None:
        frame["appearance"] = np.array(manifest.appearances, np.int64)
    if manifest.table is not None:
        frame["hash"] = np.array(content_texts(manifest.hashes or ()), object)
        frame["is_whole"] = manifest.table_is_whole
    return frame


def located(kind: str, location: str, ids: Sequence[Any]) -> pd.DataFrame:
    """Return the reference frame of rows that are all at one source."""
    codes = np.zeros(len(ids), np.int8)
    return pd.DataFrame(
        {
            "kind": pd.Categorical.from_codes(codes, [kind]),
            "location": pd.Categorical.from_codes(codes, [location]),
            "id": pd.Series(np.fromiter(ids, object, len(ids)), dtype=object),
            "appearance": np.full(len(ids), images.NO_APPEARANCE, np.int64),
        }
    )


def _digest(kind: str, manifest: Manifest) -> str:
    """Hash a manifest with its labels, since a source hands those out with the training rows."""
    labels, target = manifest.labels, manifest.roles and manifest.roles.target
    if target in containers.column_names(manifest.table):
        labels = manifest.table[target]
    listed = [list(each) for each in (manifest.ids, manifest.hashes, labels) if each is not None]
    return hashlib.sha256(repr((kind, target, listed)).encode()).hexdigest()


def fetch(content: Any, references: pd.DataFrame | None, *, labelled: bool) -> Any:
    """Return the rows in their source's native form, having checked that they are unchanged.

    Raises:
        BadInput: A row has changed or vanished, or its source is not open in this process.
    """
    if references is None:
        raise LedgerError(
            "These rows are sealed by reference: the ledger lists them and keeps no copy, so only "
            "the ledger's owner can read them. Ask the owner for the data."
        )
    pieces = []
    for source, ids in unchanged_runs(content, references):
        pieces.append(source.take(ids, labelled=labelled))
    taken = pieces[0] if len(pieces) == 1 else source.concatenate(pieces)
    return source.with_columns(taken, content)


def class_names(references: pd.DataFrame | None) -> Sequence[str]:
    """Return the names that a data set in this process has for the labels 0, 1 and so on."""
    locations = () if references is None else references["location"].unique()
    sources = (_sources_in_memory[each] for each in locations if each in _sources_in_memory)
    return next(filter(None, (source.class_names() for source in sources)), ())


def require_unchanged(content: Any, references: pd.DataFrame) -> None:
    """Raise `BadInput` if a row has changed or vanished. Rows that are out of reach pass."""
    locations = references["location"].unique()
    is_open = all(
        not each.startswith(_IN_MEMORY) or each in _sources_in_memory for each in locations
    )
    if is_open and references["kind"].iloc[0] != file_source.SERVED:
        list(unchanged_runs(content, references))


def unchanged_runs(
    content: Any, references: pd.DataFrame
) -> Iterator[tuple[DataSource, list[Any]]]:
    """Yield each run of rows that share a source, as that source and the rows' ids.

    There are several runs in a refit: the training rows, and then each holdout.

    Raises:
        BadInput: A row has changed or vanished, or its source is not open in this process.
    """
    sealed, start = sealed_hashes(content, references), 0
    sources: dict[tuple[str, str], DataSource] = {}
    for origin, run in groupby(zip(references["kind"], references["location"], strict=True)):
        rows = slice(start, start + len(list(run)))
        if origin not in sources:
            sources[origin] = _reopen(*origin)
        source, ids = sources[origin], references["id"].iloc[rows].tolist()
        changed = np.array(content_texts(source.hashes(ids)), object) != sealed[rows]
        if changed.any():
            raise BadInput(
                f"{counted(int(changed.sum()), 'row')} changed or vanished at the source after "
                f"sealing, first {source.describe(ids[changed.argmax()])}. Restore the data, or "
                "seal it again if it has only moved."
            )
        yield source, ids
        start = rows.stop


def _reopen(kind: str, location: str) -> DataSource:
    if not location.startswith(_IN_MEMORY):
        return registry.source_class(kind).reopen(location)
    if location not in _sources_in_memory:
        raise BadInput(
            "The ledger has only a list of these rows, and the data itself was in the memory of "
            "another process. Call seal() with the data, in place of load()."
        )
    return _sources_in_memory[location]
