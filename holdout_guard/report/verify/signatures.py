"""Checks that need no ledger: a report's signature, its signer, its model, a clone's looks."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from holdout_guard.errors import BadInput
from holdout_guard.ledger.artifacts import artifact_at
from holdout_guard.ledger.storage import signing_keys, witness
from holdout_guard.ledger.storage.committed_view import committed_view
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.witness.log import read_project
from holdout_guard.report.signing.statement import SignatureCheck, SignedFacts
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.verify.saved import LAST_UNSIGNED_EDITION, SavedReport
from holdout_guard.report.verify.verification import NEW_REPORT, Verified
from holdout_guard.text import counted

_ASK_FOR_ORIGINAL = "Trust nothing in it, and ask its author for the original file."


@dataclass(frozen=True)
class SignatureFindings:
    """What was found about a report's signature, and about the key and model that were demanded."""

    holds: bool
    paragraphs: list[str] = field(default_factory=list)
    details: dict[str, Any] | None = None
    """The value of `signature` in the JSON answer. None if there is no valid signature."""

    def before(self, found: Verified) -> Verified:
        """Return the outcome of the other checks, with these findings put first."""
        passed = self.holds and found.passed
        *sentences, last_line = [*self.paragraphs, *found.paragraphs]
        details = {"passed": passed, "signature": self.details, "message": " ".join(sentences)}
        paragraphs = [*sentences, last_line if passed else "FAILED."]
        return Verified(passed, paragraphs, found.details | details)


def demanded_key(given: str) -> str:
    """Return the fingerprint that `--key` gives, as such or as the path of a public key."""
    digits = re.sub(r"^sha256:|[\s:]", "", given.strip().lower())
    if re.fullmatch(r"[0-9a-f]{64}", digits):
        return digits
    try:
        return signing_keys.fingerprint(signing_keys.parse_public(Path(given).read_bytes()))
    except (OSError, ValueError):
        raise BadInput(
            "--key takes the 64 digits that `guard key` prints, or the file of a public key."
        ) from None


def check_signature(saved: SavedReport, key: str | None, model: Path | None) -> SignatureFindings:
    """Say who signed and whether the report is unchanged. `key` and `model` are demands."""
    signature = saved.signature
    if signature is None:
        if key or model:
            unmet = (
                "The report has no signature, so --key and --model cannot be checked. Ask for the "
                "file that `guard report -o FILE` writes."
            )
            return SignatureFindings(False, [unmet])
        return SignatureFindings(True, ["The report has no signature."])
    facts = signature.statement.facts
    state = "has not been changed since" if signature.unchanged else "was changed afterwards"
    paragraphs = [
        f'The report on "{facts.study}" was signed in the name of "{facts.signer}", and {state}. '
        f"The key's fingerprint is {signature.key}."
    ]
    if not signature.unchanged:
        paragraphs.append(_ASK_FOR_ORIGINAL)
    key_matches = None if key is None else key == signature.key
    if key_matches and signature.unchanged:  # The right key does not vouch for an edited file.
        paragraphs.append("That is the key that you named.")
    elif key_matches is False:
        paragraphs.append(
            "That is not the key that you named. Ask the author whether this fingerprint is theirs."
        )
    model_matches = None
    if model is not None:
        model_matches, sentence = _check_model(signature, model)
        paragraphs.append(sentence)
    details = {
        "key": signature.key,
        "signer": facts.signer,
        "unchanged": signature.unchanged,
        "key_matches": key_matches,
        "model_matches": model_matches,
    }
    holds = signature.unchanged and False not in (key_matches, model_matches)
    return SignatureFindings(holds, paragraphs, details)


def _check_model(signature: SignatureCheck, model: Path) -> tuple[bool, str]:
    signed = [each.digest.get("sha256") for each in signature.statement.subject[1:]]
    if not signed:
        return False, (
            "The report names no model's file, because its author did not pass artifact= when "
            "scoring the model. Leave out --model to check the rest."
        )
    matches = artifact_at(model).sha256 in signed
    verb = "is" if matches else "is not"
    return matches, f"{model} {verb} the saved model that was named with the estimate's look."


def damaged() -> Verified:
    """Return the outcome for a report whose signature was changed."""
    sentence = f"The report was changed: its signature is damaged. {_ASK_FOR_ORIGINAL}"
    return SignatureFindings(False, [sentence]).before(_outcome(None, False, [], ""))


def unsigned_alone(saved: SavedReport) -> Verified:
    """Return the outcome for an unsigned report where there is no ledger.

    Raises:
        BadInput: An earlier release saved the report, so it never had a signature.
    """
    if saved.edition <= LAST_UNSIGNED_EDITION:
        raise BadInput(
            "Reports of releases before 0.3.0 have no signature, and there is no ledger here to "
            "check this one against. Ask for a copy of the ledger and name it with --ledger, or "
            "ask for a new report."
        )
    sentence = (
        "There is no ledger here to check it against, so nothing vouches for it. Ask for the file "
        "that `guard report -o FILE` writes."
    )
    return _outcome(saved, False, [sentence], "")


def without_ledger(saved: SavedReport, place: Place) -> Verified:
    """Say what can be known of a signed report where its own ledger is not at hand.

    In a clone of the report's project, the committed files give the signers and the later looks.
    """
    assert saved.signature is not None
    assert saved.receipt is not None
    facts, ledger_id = saved.signature.statement.facts, saved.receipt.ledger
    if not saved.signature.unchanged:
        return _outcome(saved, False, [], "")
    lines = read_project(place)
    is_listed = saved.signature.key in signing_keys.known_fingerprints(place, ledger_id)
    is_clone = any(
        line.ledger == ledger_id or (line.outline and line.outline.split.id == facts.split)
        for line in lines
    )
    sentences = []
    if is_listed:
        sentences.append("That key is your own, or one of this project's.")
    elif is_clone and not saved.key_is_trusted:
        unlisted = (
            "That key is not among those in this project's .guard folder. Pull the signer's "
            "public key or, if you trust the key, name it with --key."
        )
        return _outcome(saved, False, [unlisted], "")
    elif not saved.key_is_trusted:
        sentences.append(
            "Anyone can make a key and give any name. Ask the author for the fingerprint that "
            "`guard key` prints, and pass it with --key."
        )
    today = _study_in_clone(place, facts, lines) if is_clone else None
    if today is None:
        sentences.append(
            "Without the author's ledger, this check cannot confirm the report's numbers, and "
            "cannot know of later looks at the test set. To check those, ask for the files that "
            "`guard copy --no-data evidence.db` writes, and add --ledger evidence.db."
        )
        return _outcome(saved, True, sentences, "Verified, for its signature only.")
    return _with_later_looks(saved, facts, today, sentences)


def _study_in_clone(
    place: Place, facts: SignedFacts, lines: list[witness.WitnessLine]
) -> StudySummary | None:
    """Return the study as this clone knows it, or None if it lacks the report's split."""
    if not any(line.outline and line.outline.split.id == facts.split for line in lines):
        return None
    records = committed_view(place) or Ledger.find(place)
    if records is None or facts.study not in records.history().seals:
        return None
    return StudySummary.read(records, facts.study)


def _with_later_looks(
    saved: SavedReport, facts: SignedFacts, today: StudySummary, sentences: list[str]
) -> Verified:
    """Compare the signed counts with those that a clone knows."""
    counts = {name: today.stamp_of(state).count for name, state in today.holdouts.items()}
    since = sum(max(0, count - facts.looks.get(name, 0)) for name, count in counts.items())
    sentences = [*sentences, "Its own ledger was not read, so its scores are its signer's word."]
    if today.sealed.split.id != facts.split:
        sentences.append(f"It is stale: the study has another split now. {NEW_REPORT}")
        return _outcome(saved, False, sentences, "", stale=True)
    if since:
        looks = counted(since, "look")
        sentences.append(f"It is stale: this clone knows of {looks} since. {NEW_REPORT}")
        return _outcome(saved, False, sentences, "", stale=True, looks_since=since)
    if any(counts.get(name, 0) < count for name, count in facts.looks.items()):
        sentences.append(
            "It counts looks that this clone lacks, so this check cannot know of later ones. "
            "Pull, and verify again."
        )
        return _outcome(saved, True, sentences, "Verified, for its signature only.")
    sentences.append("It is current: this clone knows of no look since.")
    last_line = "Verified, for its signature and its counts."
    return _outcome(saved, True, sentences, last_line, stale=False, looks_since=0)


def _outcome(
    saved: SavedReport | None, passed: bool, sentences: list[str], last_line: str, **age: int
) -> Verified:
    """Return an outcome with the JSON keys of a ledger's, and None for what was not checked."""
    receipt: dict[str, Any] = dict.fromkeys(
        ("receipt", "issued", "study", "edition", "true", "verbatim", "stale", "looks_since")
    )
    if saved:
        receipt |= {"receipt": str(saved.receipt), "edition": saved.edition, **age}
    if saved and saved.signature:
        receipt["study"] = saved.signature.statement.facts.study
    if saved is None or (saved.signature and not saved.signature.unchanged):
        receipt |= {"true": False, "verbatim": False}
    details: dict[str, Any] = {"passed": passed, "events": None, "witnessed": None, "faults": []}
    return Verified(passed, [*sentences, last_line], details | {"receipt": receipt})
