"""Hashes the file or folder in which a model was saved."""

import hashlib
import os
from pathlib import Path

from holdout_guard.errors import Argument, BadInput
from holdout_guard.ledger.records import Artifact


def artifact_at(path: str | os.PathLike[str]) -> Artifact:
    """Return the name and the SHA-256 of a file or a folder.

    A folder's hash is that of a listing in the format of `sha256sum`: one line for each file below
    it, with the file's hash, two spaces and its relative path, sorted by path.

    Raises:
        BadInput: The path cannot be read, or is a folder without files.
    """
    if not isinstance(path, str | os.PathLike):
        raise BadInput(
            Argument("artifact"), f" must be the path of a saved model, not {type(path).__name__}."
        )
    saved = Path(path).expanduser()
    try:
        digest = _hash_of_folder(saved) if saved.is_dir() else _hash_of_file(saved)
    except OSError as error:
        raise BadInput(f"The artifact {error.filename} cannot be read: {error.strerror}.") from None
    return Artifact(saved.absolute().name, digest)


def _hash_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_of_folder(folder: Path) -> str:
    paths = (path for path in folder.rglob("*") if not path.is_dir())
    names = sorted(path.relative_to(folder).as_posix() for path in paths)
    if not names:
        raise BadInput(
            f"The artifact {folder} is a folder without files. Give the path of the saved model."
        )
    listing = "".join(f"{_hash_of_file(folder / name)}  {name}\n" for name in names)
    return hashlib.sha256(os.fsencode(listing)).hexdigest()
