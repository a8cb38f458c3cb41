"""The errors for a database that is no sound ledger."""

from holdout_guard.errors import LedgerError
from holdout_guard.ledger.place import Place, Server


class Damaged(LedgerError):
    """`guard verify` reports this one as its result, where other commands stop."""

    detail = ""


def damaged(place: Place, detail: str) -> Damaged:
    error = Damaged(
        f"The ledger at {place} is damaged: {detail}. It was left untouched. Restore it from a "
        "backup, or move it aside to start a new one."
    )
    error.detail = detail
    return error


def foreign(place: Place, detail: str) -> LedgerError:
    other = "database or schema" if isinstance(place, Server) else "file"
    return LedgerError(
        f"{place} is not a Holdout Guard ledger: {detail}. It was left untouched. Name another "
        f"{other} with ledger=, --ledger or GUARD_LEDGER."
    )


def too_new(place: Place, detail: str) -> LedgerError:
    return LedgerError(
        f"The ledger at {place} was written by a newer version of Holdout Guard ({detail}). "
        "It was left untouched. Upgrade Holdout Guard to open it."
    )


def absent(place: Place) -> LedgerError:
    return LedgerError(
        f"There is no ledger at {place}. holdout_guard.seal() or `guard seal` makes one; to use "
        "another, name it with --ledger, ledger= or GUARD_LEDGER."
    )
