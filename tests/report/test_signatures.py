"""A saved report verifies with no ledger, and fails after any edit."""

import base64
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import holdout_guard as hg
from holdout_guard.ledger.storage import signing_keys
from holdout_guard.report.formats import phrases
from holdout_guard.report.signing import embedding, statement
from holdout_guard.report.verify import signatures
from holdout_guard.report.verify.saved import read
from tests.cases import fitted, guesses, quietly, seal
from tests.servers import Browser

FORMATS = ["text", "markdown", "html", "json", "model-card"]
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def study():
    study = seal(name="größe", max_looks=3, goal=0.99)
    Path("model.bin").write_bytes(b"weights")
    study.test.evaluate(fitted(study), artifact="model.bin")
    return study


@pytest.fixture
def move(tmp_path, monkeypatch):
    """Goes to another user's folder, with copies of the named files."""

    def move(*names, to="reviewer"):
        folder = tmp_path / to
        folder.mkdir()
        (folder / "pyproject.toml").touch()
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(name, folder / name)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / f"state of {to}"))

    return move


@pytest.fixture
def said(guard):
    return lambda *arguments, code=0: " ".join(
        guard("verify", *arguments, code=code).output.split()
    )


def committed():
    """The files of .guard that git would commit."""
    subprocess.run(["git", "init", "-q"], check=True)
    listing = ["git", "ls-files", "--others", "--exclude-standard", ".guard"]
    return subprocess.check_output(listing, text=True).split()


def signed_anew(name, old, new, ledger_id="somebody"):
    """Edit a report, and sign it again with the key of that ledger."""
    text = Path(name).read_text("utf-8")
    facts = statement.check(text).statement.facts
    key = signing_keys.signing_key(Path("elsewhere.db").absolute(), ledger_id)
    facts = facts.replace(public_key=signing_keys.public_pem(key.public_key()))
    body = embedding.extract(text)[0]
    assert old in body
    Path(name).write_text(statement.sign(body.replace(old, new), facts, [], key), "utf-8")


@pytest.mark.parametrize("format_", FORMATS)
def test_a_report_verifies_alone_and_fails_after_any_edit(study, guard, move, said, format_):
    guard("report", "--format", format_, "-o", "report")
    key = guard("key").stdout.strip()
    move("report")
    answer = said("report")
    for part in (
        key,
        "has not been changed",
        "cannot know of later looks",
        "Anyone can make a key",
    ):
        assert part in answer
    assert answer.endswith("Verified, for its signature only.")
    assert sorted(path.name for path in Path().iterdir()) == ["pyproject.toml", "report"]

    text = Path("report").read_text("utf-8")
    Path("report").write_bytes(text.replace("\n", "\r\n").encode())
    said("report", "--key", key.upper())

    start, draw = len(embedding.extract(text)[0]), random.Random(0)
    places = [*draw.sample(range(len(text) - 1), 30), *range(start - 4, start + 50, 3)]
    places += range(len(text) - 12, len(text) - 1)
    edits = [text + "Approved.\n", " " + text, text[: start + 200], text + text]
    for at in places:
        edits += [text[:at] + text[at + 1 :], text[:at] + " " + text[at:]]
        edits.append(text[:at] + ("A" if text[at] != "A" else "B") + text[at + 1 :])
    edits.append(text.replace('"sig"', '"note":"approved","sig"'))
    for edited in set(edits) - {text}:
        Path("report").write_text(edited, "utf-8")
        try:
            saved = read(Path("report"))
        except (statement.DamagedSignature, hg.BadInput):
            continue
        assert saved.signature is None or not saved.signature.unchanged
    for edited in (text.replace("once", "never"), text[: start + 200]):
        Path("report").write_text(edited, "utf-8")
        assert said("report", code=1).endswith("FAILED.")


def test_python_saves_what_the_command_does(study, guard):
    report = study.report()
    methods = (report.to_text, report.to_markdown, report.to_html, report.to_json)
    for format_, method in zip(FORMATS, (*methods, report.to_model_card), strict=True):
        assert guard("report", "--format", format_).stdout == method()


def test_an_unsigned_report_needs_the_ledger_and_must_be_its_very_text(study, move, said, project):
    Path("r.txt").write_text(str(study.report()), "utf-8")
    Path("r.json").write_text(json.dumps(study.report().to_dict()))
    for name in ("r.txt", "r.json"):
        assert re.search("has no signature.*word for word", said(name))
        said(name, "--key", "0" * 64, code=1)
    move("r.txt")
    assert "nothing vouches for it" in said("r.txt", code=1)
    Path("r.txt").write_text(Path("r.txt").read_text("utf-8").replace("misses", "clears"), "utf-8")
    assert "is false" in said("r.txt", "--ledger", project, code=1)


def test_the_key_and_the_model_can_be_demanded(study, guard, move, said):
    guard("report", "-o", "r.html")
    public = json.loads(guard("key", "--format", "json").stdout)["public_key"]
    move("r.html", "model.bin")
    assert "is the saved model" in said("r.html", "--model", "model.bin", "--key", public)
    assert "not the key that you named" in said("r.html", "--key", "0" * 64, code=1)
    assert "64 digits" in said("r.html", "--key", "abc", code=2)
    Path("model.bin").write_bytes(b"other weights")
    assert "is not the saved model" in said("r.html", "--model", "model.bin", code=1)
    assert "Name its file" in said("--key", "0" * 64, code=2)


def test_the_right_key_is_no_reassurance_about_an_edited_report(study, guard, said):
    guard("report", "-o", "r.md")
    key = guard("key").stdout.strip()
    Path("r.md").write_text(Path("r.md").read_text("utf-8").replace("Stamp", "Note"), "utf-8")
    answer = said("r.md", "--key", key, code=1)
    assert "was changed afterwards" in answer
    assert "the key that you named" not in answer


def test_a_report_without_an_artifact_vouches_for_no_model(guard, said):
    seal()
    guard("report", "-o", "r.md")
    assert "names no model" in said("r.md", "--model", "r.md", code=1)


def test_an_edited_report_under_another_key_fails_wherever_the_key_is_known(
    study, guard, move, said
):
    guard("report", "-o", "r.md")
    key, files = guard("key").stdout.strip(), committed()
    signed_anew("r.md", "misses", "clears")
    assert "not one of this project's" in said("r.md", code=1)
    move("r.md", *files, to="clone")
    assert "not among those" in said("r.md", code=1)
    move("r.md")
    said("r.md", "--key", key, code=1)


def test_a_report_that_a_later_version_words_otherwise_still_verifies(
    study, guard, said, monkeypatch
):
    guard("report", "-o", "r.md")
    monkeypatch.setattr(phrases, "ORIGIN_HEADING", "Provenance")
    assert "rests on the signature alone" in said("r.md")


def test_a_clone_says_whether_the_report_is_current(study, guard, move, said, project, monkeypatch):
    guard("report", "-o", "r.md")
    files = committed()
    assert not [name for name in files if b"PRIVATE" in Path(name).read_bytes()]
    with quietly():
        study.test.score(guesses(study.test, 0))
    move("r.md", *files, to="clone")
    assert "stale: this clone knows of 1 look since" in said("r.md", code=1)
    guard("report", "-o", "r.md", "--ledger", project)
    shutil.copytree(project / ".guard", ".guard", dirs_exist_ok=True, ignore=only_committed)
    assert re.search("one of this project's.*It is current", said("r.md"))
    with quietly():
        seal(name="größe", max_looks=3, goal=0.99)
    assert "It is current" in said("r.md")


def only_committed(_, names):
    return [name for name in names if name.startswith("ledger.db")]


def test_a_ledger_of_another_project_is_left_out_unless_it_is_named(study, guard, move, said):
    guard("report", "-o", "r.md")
    move("r.md")
    seal(name="own", seed=7)
    assert "signature only" in said("r.md")
    assert "did not issue" in said("r.md", "--ledger", ".", code=1)
    assert "no ledger" in said("r.md", "--ledger", "missing.db", code=2)


def test_the_private_key_is_the_owners_alone_and_a_lost_one_is_replaced(
    study, guard, said, project
):
    guard("report", "-o", "old.md")
    old = json.loads(guard("key", "--format", "json").stdout)
    private = Path(old["private_key"])
    assert not private.is_relative_to(project)
    assert private.stat().st_mode & 0o077 == 0
    private.write_text("damaged")
    assert "delete it to get a new key" in " ".join(guard("report", code=2).stderr.split())
    private.unlink()
    guard("report", "-o", "new.md")
    new = json.loads(guard("key", "--format", "json").stdout)
    assert new["other_keys"] == [old["fingerprint"]]
    said("old.md", "--key", old["fingerprint"])
    said("new.md", "--key", new["fingerprint"])


def test_a_second_machine_or_member_signs_with_its_own_key_or_a_shared_one(
    store, study, guard, said, tmp_path, monkeypatch
):
    first = json.loads(guard("key", "--format", "json").stdout)
    monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / "second machine"))
    guard("report", "-o", "own.md")
    assert len([name for name in committed() if name.endswith(".pub")]) == 2
    assert "word for word" in said("own.md")
    said("own.md", "--key", first["fingerprint"], code=1)
    monkeypatch.setenv("GUARD_SIGNING_KEY", first["private_key"])
    guard("report", "-o", "shared.md")
    said("shared.md", "--key", first["fingerprint"])
    monkeypatch.setenv("GUARD_SIGNING_KEY", "missing.pem")
    assert "GUARD_SIGNING_KEY" in guard("report", code=2).stderr


def test_a_report_is_unsigned_with_a_warning_where_no_key_can_be_kept(study, tmp_path):
    (tmp_path / "state/keys").touch()
    with pytest.warns(hg.GuardWarning, match="not signed"):
        assert embedding.extract(study.report().to_html()) is None


def test_the_server_signs_a_modellers_report_as_it_was(
    study, served, guard, move, said, monkeypatch
):
    key = guard("key").stdout.strip()
    served.act_as("ada")
    assert guard("key").stdout.strip() == key
    remote = hg.load()
    report = remote.report()
    with quietly():
        remote.test.score(guesses(remote.test, 0))
    Path("r.html").write_text(report.to_html(), "utf-8")
    assert re.search("word for word.*1 look since", said("r.html", code=1))
    browser = Browser(served.url).sign_in(served.token("rex", role="reviewer"))
    Path("page.html").write_bytes(browser.get("report.html", study=study.name).data)
    monkeypatch.delenv("GUARD_LEDGER")
    move("r.html", "page.html")
    said("page.html", "--key", key)
    assert "signature only" in said("r.html", "--key", key)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_the_manuals_recipe_checks_a_report_with_openssl_alone(study, guard, move):
    guard("report", "-o", "report.html")
    shutil.copy(json.loads(guard("key", "--format", "json").stdout)["public_key"], "signer.pub")
    key = signatures.demanded_key("signer.pub")
    move("report.html", "signer.pub")
    recipe = re.search(
        r"## With OpenSSL.*?```sh\n(.*?)```", (DOCS / "reference/signatures.md").read_text(), re.S
    )

    def run():
        return subprocess.run(["sh", "-ec", recipe[1]], capture_output=True, text=True)

    checked = run()
    assert checked.returncode == 0, checked.stderr
    assert "Signature Verified Successfully" in checked.stdout
    assert key in checked.stdout
    signed = json.loads(Path("statement.json").read_text())
    assert signed["_type"] == "https://in-toto.io/Statement/v1"
    assert [each["name"] for each in signed["subject"]] == ["report", "model.bin"]
    assert len(base64.b16decode(signed["predicate"]["chain_hash"], casefold=True)) == 32
    page = Path("report.html")
    page.write_text(page.read_text("utf-8").replace("misses", "clears"), "utf-8")
    assert run().returncode == 1
