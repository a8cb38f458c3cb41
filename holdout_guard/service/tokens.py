"""API tokens: who may use the server, in which role, and for how many looks."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from holdout_guard.errors import BadInput, HoldoutSpent, NotAllowed, suggest
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.policy import Refusal
from holdout_guard.ledger.records import Origin, TokenRole
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.writer import writing
from holdout_guard.text import counted

_NAME = re.compile(r"\w([\w.@+ -]{0,98}[\w.+-])?")


@dataclass(frozen=True)
class Usage:
    """A token, and the looks that were taken under its name."""

    token: ev.TokenAdded
    revoked: bool
    looks: int
    today: int

    @property
    def left(self) -> int | None:
        """The number of looks that the token may still take today, or None without a quota."""
        quotas = ((self.token.max_looks, self.looks), (self.token.per_day, self.today))
        return min((max(0, most - had) for most, had in quotas if most is not None), default=None)

    def as_json(self) -> dict[str, Any]:
        """Return the token's line of `guard token list`. It has neither hash nor salt."""
        shown = ("name", "role", "studies", "max_looks", "per_day")
        used = {"looks": self.looks, "today": self.today, "revoked": self.revoked}
        return {name: getattr(self.token, name) for name in shown} | used


def add(
    ledger: Ledger,
    name: str,
    role: TokenRole,
    studies: tuple[str, ...],
    max_looks: int | None,
    per_day: int | None,
) -> str:
    """Make a token and return its secret. The ledger keeps only the secret's hash.

    A revoked token's name may be used again, and its looks then go on counting.

    Raises:
        BadInput: If the name is malformed or taken, a study is unknown, or a reviewer is given a
            quota.
    """
    if not _NAME.fullmatch(name):
        raise BadInput(
            "A token's name may have up to 100 letters, digits and the characters . @ + -, so "
            f"{name!r} cannot be used."
        )
    if role == "reviewer" and (max_looks or per_day):
        raise BadInput("A reviewer takes no look, so leave out --max-looks and --per-day.")
    secret = f"hg_{secrets.token_urlsafe(32)}"
    with writing(ledger, None) as writer:
        history = writer.history()
        names = tuple(dict.fromkeys(map(history.study_name, studies)))
        for known in history.tokens:
            if known.casefold() == name.casefold() and (known != name or is_live(history, known)):
                raise BadInput(
                    f"There is a token named {known!r}, and it cannot be shown again. To replace "
                    "it, revoke it and add it under the same name. Its looks go on counting."
                )
        salt = secrets.token_hex(16)
        writer.append(ev.TokenAdded(name, role, _hash(secret), salt, names, max_looks, per_day))
    return secret


def revoke(ledger: Ledger, name: str) -> None:
    """Revoke the token of this name, unless it is revoked. An unknown name is a `BadInput`."""
    with writing(ledger, None) as writer:
        history = writer.history()
        if name not in history.tokens:
            raise BadInput(f"There is no token named {name!r}. {suggest(name, history.tokens)}")
        if is_live(history, name):
            writer.append(ev.TokenRevoked(name, history.tokens[name].hash))


def end_session(ledger: Ledger, name: str, session: str) -> None:
    """Record that the holder of the token of this name has signed out of a browser session."""
    with writing(ledger, None, Origin(name, "")) as writer:
        if session not in writer.history().ended_sessions:
            writer.append(ev.SessionEnded(session))


def is_live(history: History, name: str) -> bool:
    """Return True if the latest token of this name has not been revoked."""
    return history.tokens[name].hash not in history.revoked


def holder_of(history: History, secret: str) -> ev.TokenAdded:
    """Return the token that has this secret. Raise `NotAllowed` if it is unknown or revoked.

    A secret has 256 random bits, so a fast hash without a salt protects it.
    """
    hashed = _hash(secret)
    found = (t for t in history.tokens.values() if secrets.compare_digest(t.hash, hashed))
    if (token := next(found, None)) is None or token.hash in history.revoked:
        raise NotAllowed("This token is unknown or was revoked. Ask the ledger's owner for one.")
    return token


def usage(history: History, token: ev.TokenAdded) -> Usage:
    """Count the looks under the token's name, in all and today (UTC).

    Another author's look counts from the token's first replay of it, since that gives the token the
    score and a place on the board. The look that scores all entries counts against no quota.
    """
    looks = [
        (look.at if look.who == token.name else look.replayed_by[token.name], look.event.count)
        for state in history.holdouts.values()
        for look in state.looks
        if look.is_known_to(token.name) and not look.event.entries
    ]
    day = datetime.now(UTC).date().isoformat()
    today = sum(count for at, count in looks if (at or "").startswith(day))
    total = sum(count for _, count in looks)
    return Usage(token, token.hash in history.revoked, total, today)


def over_quota(history: History, token: ev.TokenAdded | None) -> Refusal | None:
    """Return the refusal of a further look if the token's quota is spent, or else None."""
    if token is None or not (token.max_looks or token.per_day):
        return None
    if (used := usage(history, token)).left != 0:
        return None
    if token.max_looks is not None and used.looks >= token.max_looks:
        fact = (
            f"{counted(token.max_looks, 'look')}, and has had {used.looks}. For more, ask the "
            "ledger's owner."
        )
    else:
        fact = f"{counted(token.per_day or 0, 'look')} a day. The next day begins at 00:00 UTC."
    return Refusal("quota", HoldoutSpent(f'the token "{token.name}" allows {fact}'))


def _hash(secret: str) -> str:
    return "sha256:" + hashlib.sha256(secret.encode(errors="replace")).hexdigest()
