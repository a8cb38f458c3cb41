"""`guard verify` and `guard key`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from holdout_guard.cli.options import as_json, echo, examples, format_option, ledger_option
from holdout_guard.cli.report_commands import pause_garbage_collection
from holdout_guard.errors import BadInput
from holdout_guard.text import printable

if TYPE_CHECKING:
    from holdout_guard.ledger.storage.codec import Receipt
    from holdout_guard.report.verify.saved import SavedReport
    from holdout_guard.report.verify.verification import Verified


@click.command(epilog=examples("guard verify report.html", "guard verify"))
@click.argument("claim", metavar="[RECEIPT|REPORT_FILE]", required=False)
@click.option(
    "--key",
    metavar="FINGERPRINT",
    help="Fail unless this key signed the report. Give its fingerprint, or the file of the public "
    "key.",
)
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    help="Fail unless this file or folder is the saved model that the report names.",
)
@format_option("json")
@ledger_option
def verify(
    claim: str | None, key: str | None, model: Path | None, format_: str, ledger: str | None
) -> None:
    """Check that a report is unchanged, or that the ledger is intact.

    With REPORT_FILE, it checks that nobody has changed the report since it was signed. That needs
    no ledger. Anyone can make a key and sign a report, so ask the author for their key's
    fingerprint, and pass it as --key.

    If the report's ledger is at hand, it also checks that the report agrees with the ledger, and
    that no look has followed. RECEIPT, which every report prints at its end, can stand in for the
    file. Without an argument, it checks only the ledger.

    Exits with 0 if everything that could be checked is in order, and with 1 if a check fails.
    """
    pause_garbage_collection()
    from holdout_guard.report.text import Paragraph, as_text

    found = _verified(claim, key, model, ledger)
    echo(as_json(found.details) if format_ == "json" else as_text(map(Paragraph, found.paragraphs)))
    click.get_current_context().exit(0 if found.passed else 1)


def _verified(
    claim: str | None, key: str | None, model: Path | None, ledger: str | None
) -> "Verified":
    from holdout_guard.report.signing.statement import DamagedSignature
    from holdout_guard.report.verify import signatures, verification

    key = None if key is None else signatures.demanded_key(key)
    try:
        receipt, saved = verification.claimed(claim)
    except DamagedSignature:
        return signatures.damaged()
    if saved is None:
        if key or model:
            raise BadInput(
                "--key and --model check a saved report. Name its file too, as in: "
                "guard verify report.html --key FINGERPRINT"
            )
        return signatures.SignatureFindings(True).before(_against_ledger(ledger, receipt, None))
    if saved.signature and saved.signature.key == key:
        saved = replace(saved, key_is_trusted=True)
    findings = signatures.check_signature(saved, key, model)
    return findings.before(_alone(ledger, saved) or _against_ledger(ledger, receipt, saved))


def _alone(ledger: str | None, saved: "SavedReport") -> "Verified | None":
    """Verify a report without a ledger, or return None if one was named or its own is here."""
    from holdout_guard.ledger.storage.location import locate
    from holdout_guard.report.verify import signatures

    if ledger is not None or os.environ.get("GUARD_LEDGER"):
        return None
    place = locate(None)
    has_ledger = isinstance(place, Path) and place.exists()
    if saved.signature is None:
        return None if has_ledger else signatures.unsigned_alone(saved)
    if has_ledger and not _is_another_ledger(saved):
        return None
    return signatures.without_ledger(saved, place)


def _is_another_ledger(saved: "SavedReport") -> bool:
    """Return True if the project's ledger is not the report's. A damaged one may be."""
    from holdout_guard.errors import LedgerError
    from holdout_guard.ledger.storage.store import Ledger

    assert saved.receipt is not None
    try:
        return Ledger.open(None).history().ledger != saved.receipt.ledger
    except LedgerError:
        return False


def _against_ledger(
    ledger: str | None, receipt: "Receipt | None", saved: "SavedReport | None"
) -> "Verified":
    from holdout_guard.cli.ledgers import server_at
    from holdout_guard.ledger.storage.location import locate
    from holdout_guard.report.verify import verification

    if server := server_at(ledger):
        return server.verify(receipt, saved)
    if saved and saved.is_limited:
        from holdout_guard.server.redaction import summary_for_modellers

        return verification.verify(locate(ledger), receipt, saved, summary_for_modellers).outcome()
    return verification.verify(locate(ledger), receipt, saved).outcome()


@click.command(epilog=examples("guard key"))
@format_option("json")
@ledger_option
def key(format_: str, ledger: str | None) -> None:
    """Print the fingerprint of the key that signs your reports.

    Give the fingerprint to whoever will run `guard verify`, and send it separately from the report.
    If you have no key yet, the command makes one.
    """
    from holdout_guard.cli.ledgers import server_at
    from holdout_guard.ledger.storage import signing_keys
    from holdout_guard.ledger.storage.store import Ledger

    private_file = public_file = None
    others: list[str] = []
    if server := server_at(ledger):
        fingerprint = server.signing_key()
    else:
        opened = Ledger.open(ledger)
        place, ledger_id = opened.place, opened.history().ledger
        private_file = signing_keys.private_key_file(place, ledger_id)
        try:
            public = signing_keys.signing_key(place, ledger_id).public_key()
        except OSError as error:
            raise BadInput(
                f"No key can be kept at {private_file}: {error.strerror}. Name a folder that you "
                "can write in GUARD_STATE_DIR."
            ) from None
        fingerprint = signing_keys.fingerprint(public)
        public_file = signing_keys.public_key_file(place, public)
        others = [each for each in signing_keys.listed_fingerprints(place) if each != fingerprint]
    if format_ == "json":
        files = {"private_key": private_file, "public_key": public_file}
        paths = {name: path and str(path) for name, path in files.items()}
        echo(as_json({"fingerprint": fingerprint, **paths, "other_keys": others}))
        return
    echo(fingerprint)  # Alone on standard output, for --key "$(guard key)".
    notes = [f"Private key, to keep secret: {private_file or 'on the server'}"]
    if public_file:
        notes.append(f"Public key, to commit: {public_file}")
    notes += [f"The project also lists: {each}" for each in others]
    click.echo("\n".join(map(printable, notes)), err=True)
