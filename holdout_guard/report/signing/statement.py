"""What a report's signature covers: an in-toto statement, in a DSSE envelope.

Saved reports hold these records, so a field may be added with a default, and never changed.
"""

import json
from base64 import b64encode
from typing import Annotated

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from holdout_guard.ledger.records import Record
from holdout_guard.ledger.storage import signing_keys
from holdout_guard.report.model.report_format import Format
from holdout_guard.report.signing import embedding

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "urn:holdout-guard:report:v1"


class SignedFile(Record, frozen=True):
    """One subject of a statement."""

    name: str
    digest: dict[str, str]
    """The hexadecimal digest by the algorithm's name, which is "sha256"."""


class SignedFacts(Record, frozen=True):
    """A statement's predicate: the report's main data, and the state of the ledger behind it."""

    format: Format
    edition: int
    limited_feedback: bool
    study: str
    split: str
    data: str | None
    """The digest of the sealed data from which the estimate comes."""
    metric: str
    score: float | None
    looks: dict[str, int]
    """The count in each holdout's stamp, by the holdout's name."""
    receipt: str
    chain_hash: str
    """The whole hash of the receipt's event, which covers all events before it."""
    signer: str
    """The name that the signer gave. Only the key shows who it was."""
    public_key: str


class Statement(Record, frozen=True):
    """An in-toto statement. Its first subject is the report, and any others are model files."""

    type: str = msgspec.field(name="_type")
    subject: Annotated[tuple[SignedFile, ...], msgspec.Meta(min_length=1)]
    predicate_type: str = msgspec.field(name="predicateType")
    facts: SignedFacts = msgspec.field(name="predicate")


class SignatureCheck(Record, frozen=True):
    """A statement whose signature is valid, and whether the report is the one that it covers."""

    statement: Statement
    key: str
    """The fingerprint of the key that signed."""
    unchanged: bool


class DamagedSignature(Exception):
    """A report has a signature that cannot be read, or that does not fit its statement."""


def sign(body: str, facts: SignedFacts, models: list[SignedFile], key: Ed25519PrivateKey) -> str:
    """Return the report's text with a signature over it, the facts and the model files.

    The envelope is written here, and `check` reads it with securesystemslib. That library imports
    the SDK of each cloud that is installed, which can take longer than making a large report.
    """
    report = SignedFile("report", {"sha256": embedding.digest(body)})
    statement = Statement(_STATEMENT_TYPE, (report, *models), _PREDICATE_TYPE, facts)
    payload, kind = _compact(msgspec.to_builtins(statement)).encode(), _PAYLOAD_TYPE.encode()
    # DSSE's pre-authentication encoding.
    signature = key.sign(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload))
    key_id = signing_keys.fingerprint(key.public_key())
    envelope = {
        "payload": b64encode(payload).decode(),
        "payloadType": _PAYLOAD_TYPE,
        "signatures": [{"keyid": key_id, "sig": b64encode(signature).decode()}],
    }
    return embedding.embed(body, _compact(envelope), facts.format)


def check(text: str) -> SignatureCheck | None:
    """Check a report's signature against the public key in it. Return None if it has no signature.

    Raises:
        DamagedSignature: The envelope was changed.
    """
    if (parts := embedding.extract(text)) is None:
        return None
    from securesystemslib.dsse import Envelope
    from securesystemslib.exceptions import Error
    from securesystemslib.signer import SSlibKey

    body, written = parts
    try:
        envelope = Envelope.from_dict(json.loads(written))
        statement = msgspec.convert(json.loads(envelope.payload), Statement)
        public = signing_keys.parse_public(statement.facts.public_key.encode())
        key = signing_keys.fingerprint(public)
        envelope.verify([SSlibKey.from_crypto(public, key)], threshold=1)
        signed_digest = statement.subject[0].digest["sha256"]
    except (Error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedSignature from error
    if (envelope.payload_type, statement.predicate_type) != (_PAYLOAD_TYPE, _PREDICATE_TYPE):
        raise DamagedSignature
    # Writing the envelope anew shows any text that was put into it or after it.
    signatures = {key: envelope.signatures[key]}
    signatures[key].unrecognized_fields.clear()
    bare = _compact(Envelope(envelope.payload, _PAYLOAD_TYPE, signatures).to_dict())
    as_signed = embedding.embed(body, bare, statement.facts.format)
    unchanged = as_signed == text and embedding.digest(body) == signed_digest
    return SignatureCheck(statement, key, unchanged)


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, allow_nan=False)
