"""The backend for a ledger that this process can open itself."""

import pyarrow as pa

from holdout_guard.data.dataset import RowSet
from holdout_guard.errors import Message, NotAllowed, explaining_lack_of_memory
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.exposure import looks_in, missing_own_looks
from holdout_guard.ledger.storage import witness
from holdout_guard.ledger.storage.location import Location, locate
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.definition import Metric
from holdout_guard.service import metric_identity, stored_rows
from holdout_guard.service.backend import Answer, Backend, Command, MetricFunction
from holdout_guard.service.commands import TOKEN_ROLES, RecordRoleRefusal
from holdout_guard.service.recording.error_lines import publish_errors
from holdout_guard.service.seal import commit
from holdout_guard.service.sealed_study import SealedStudy
from holdout_guard.service.training_set import TrainingSet
from holdout_guard.text import counted

_MOST_PLACES_NAMED = 3
_SEAL_AGAIN = (
    "Nothing is lost or half-written. Repeat the call with memory for about four times the data, "
    "or seal large texts and images as a folder of files, which is not copied."
)
_TRY_AGAIN = (
    "Nothing is lost or half-written. Repeat the call with more memory: the same predictions never "
    "cost a second look."
)


class LocalBackend(Backend):
    """Runs commands in this process: for the ledger's owner or, in the server, for a token."""

    def __init__(self, study: SealedStudy, remarks: tuple[Message, ...] = ()) -> None:
        super().__init__(study, str(study.ledger.place))
        self._study, self._remarks = study, remarks
        self._features: dict[str, RowSet] = {}

    def __reduce__(self) -> tuple[type["LocalBackend"], tuple[SealedStudy]]:
        return LocalBackend, (self._study,)

    @classmethod
    def from_sealing(cls, location: Location, request: commit.SealRequest) -> "LocalBackend":
        """Seal the request's data, or recognise it, and return the backend of its study."""
        with explaining_lack_of_memory("seal this data", _SEAL_AGAIN):
            backend = cls(*commit.seal(locate(location), request))
        pa.default_memory_pool().release_unused()  # Or the copies of the rows stay resident.
        return backend

    @classmethod
    def load(
        cls, location: Location, name: str | None, metric: Metric | None = None
    ) -> "LocalBackend":
        """Return the backend of a study as it was last sealed. A sole study needs no name."""
        ledger = Ledger.open(location)
        history = ledger.history()
        name = history.study_name(name)
        return cls.at_seal(ledger, name, history.seals[name][-1], metric)

    @classmethod
    def at_seal(
        cls, ledger: Ledger, name: str, sealed: ev.Sealed, metric: Metric | None = None
    ) -> "LocalBackend":
        """Return the backend of a study at one of its seals.

        Raises:
            SealConflict: If `metric` is not the one that the study was sealed with.
        """
        if metric:
            metric_identity.require_same(metric_identity.rows_in(ledger), sealed.rules, metric)
        return cls(SealedStudy(ledger, name, sealed, metric.function if metric else None))

    def on_behalf_of(self, token: ev.TokenAdded) -> "LocalBackend":
        """Return a backend that acts under the token's name, role and quota."""
        return LocalBackend(self._study.on_behalf_of(token))

    @property
    def metric_function(self) -> MetricFunction | None:
        """The function of the study's own metric, if this process has supplied it."""
        return self._study.function

    def records(self) -> Ledger:
        return self._study.ledger

    def training_set(self) -> TrainingSet:
        with explaining_lack_of_memory("read the training rows", _TRY_AGAIN):
            return self._study.training

    def holdout_features(self, holdout: str) -> RowSet:
        if holdout not in self._features:
            stored = self.sealed.version.holdouts[holdout]
            self._features[holdout] = stored_rows.features(self._study.ledger, stored)
        return self._features[holdout]

    def execute(self, command: Command[Answer]) -> Answer:
        token = self._study.token
        if token and token.role not in TOKEN_ROLES.get(type(command), ()):
            call, holdout = command.refused_as()
            RecordRoleRefusal(holdout, call).handle(self._study)
            raise role_error(token, call)
        with explaining_lack_of_memory("finish this call", _TRY_AGAIN):
            answer = command.handle(self._study)
        if command.CHECKS_FOR_ERRORS:
            publish_errors(self._study.ledger)
        return answer

    def warnings(self) -> list[Message]:
        """Return what whoever opens the study must be told.

        That is any remark from sealing, and any looks of their own that the ledger lacks.
        """
        history, messages = self._study.ledger.history(), list(self._remarks)
        for state in self._study.holdouts(history).values():
            witnessed = missing_own_looks(history, state)
            if missing := looks_in(witnessed):
                hashes = {look.place for look in witnessed}
                text = (
                    f'The {state.spec.title} of "{self.name}" had '
                    f"{counted(missing, 'earlier look')} that this ledger lacks: "
                    f"{self._why_looks_are_missing(hashes)}. They are known from a witness file, "
                    "which records looks outside the ledger. Every stamp includes them."
                )
                messages.append((text,))
        return messages

    def _why_looks_are_missing(self, place_hashes: set[str]) -> str:
        """Name the other ledgers that took the looks or, if none is known, the likely causes."""
        found = (witness.place_of(each, self._study.ledger.place) for each in place_hashes)
        places = sorted({place for place in found if place and place != self.address})
        if places:
            return f"they were taken in {' and '.join(places[:_MOST_PLACES_NAMED])}"
        return "the ledger was deleted, cloned or restored, or another one holds this data"


def role_error(token: ev.TokenAdded, call: str) -> NotAllowed:
    """Return the error for a call that the token's role forbids."""
    return NotAllowed(
        f'The token "{token.name}" is a {token.role}\'s, which may not use {call}. Ask the '
        "ledger's owner."
    )
