"""Holds today's code to what each release did and wrote. Never edit a release's folder.

`program.py` says how a folder is made.
"""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import holdout_guard as hg
from tests.released import program

HERE = Path(__file__).parent
RELEASES = sorted(dump.parent for dump in HERE.glob("*/ledger.sql.gz"))
ELSEWHERE = [Path(folder).resolve() for folder in [os.environ.get("GUARD_TEST_SAVED")] if folder]
"""What today's code saved beside other versions of its libraries."""

FIRST, SECOND = {"0.1.0"}, {"0.2.0"}
ITS_SCORES = r"estimate\.(score|interval|metrics|confusion|baseline\.name)\b"
"""What changes when another look becomes the estimate. Its holdout, rows and stamp do not."""
WIDER = r"interval\[[01]\] was"
NO_INTERVAL = r"interval was \[.*\], and is None$"

CORRECTED = {
    "The report rules have a new edition.": (SECOND, [r"\.edition was 2, and is 3$"]),
    "The interval of rows in groups was too narrow.": (
        FIRST,
        [rf"^\.multiclass\.(second )?look\.value\.{WIDER}"],
    ),
    "The interval of a user's function did not allow for a row that was not drawn.": (
        SECOND,
        [
            rf"^\.own_metrics\.(look\.value|slices\.slices\[[01]\])\.{WIDER}",
            rf"report gains\.estimate\.(slices\[[01]\]\.)?{WIDER}",
        ],
    ),
    "A score without a worst case had an interval on fewer than 30 rows.": (
        FIRST | SECOND,
        [
            rf"^\.regression\.(second )?look\.value\.{NO_INTERVAL}",
            rf"^\.further_tasks\.(multioutput|freeform) look\.value\.{NO_INTERVAL}",
            rf"report (sales|multioutput|answers)\.estimate\.{NO_INTERVAL}",
            r"report sales\.verdicts\.goal_cleared was True, and is False$",
        ],
    ),
    "The model was not tested against the class that is commonest in the holdout.": (
        FIRST | SECOND,
        [
            r"report strict\.estimate\.baseline\.score was 0\.4, and is 0\.6$",
            r"report strict\.verdicts\.beats_baseline was True, and is False$",
        ],
    ),
    "A split that was replaced before any use was stamped as a re-split.": (
        FIRST,
        [r"twins\.holdouts\[0\]\.stamp was .*re-split once, with 0 .*never viewed\.'$"],
    ),
    "A re-split did not say how much an earlier look covered, or that its rows were handed out.": (
        FIRST | SECOND,
        [
            r"(resplit|redrawn)\b.*stamp was '(.*?\.) (The data .*)', "
            r"and is '\2 1 look covered 12% of its rows\. \3'$",
            r"twins\.holdouts\[0\]\.stamp was .*, and is "
            r"'Test set never viewed\. 5 of its 6 rows were handed out for training\.'$",
            r"^\.reading\.audit redrawn\.events had 7 items, and has 9",
        ],
    ),
    "A holdout's `looks` left out the looks at its rows on another split.": (
        FIRST | SECOND,
        [r"^\.resplit\..*\.test\.looks was (0, and is 1|1, and is 2)$"],
    ),
    "The report led with the latest look, and not with the scored model that is best by CV.": (
        FIRST,
        [
            r"report trees\.estimate\.run was 'grid/2', and is 'grid'$",
            r"report sales\.estimate\.run was 'Line', and is 'line'$",
            rf"report (trees|sales)\.{ITS_SCORES}",
            r"report trees\.verdicts\.beats_baseline was False, and is True$",
            r"report sales\.verdicts\.agrees_with_cv was None, and is True$",
            r"(report trees|check trees\.studies\[0\])\.findings\.no-better-than-baseline is gone$",
            r"(report sales|check sales\.studies\[0\])\.findings\.no-cv is gone$",
        ],
    ),
    "A watched or imported study led with its last score, and not with the best.": (
        FIRST,
        [
            r"report past\.estimate\.run was 'c', and is 'b'$",
            rf"report (block|past)\.{ITS_SCORES}",
            r"report block\.verdicts\.agrees_with_cv was None, and is True$",
            r"(report|audit) block\.findings\.no-cv is gone$",
        ],
    ),
    "In a watched or imported study, changed-after-look only repeated test-reused.": (
        FIRST,
        [r"(report|audit) (block|past)\.findings\.changed-after-look is gone$"],
    ),
    "Two watched runs had one name.": (
        FIRST,
        [r"(report|audit) block\..* was 'Centroids', and is 'Centroids\(width=\d\)'$"],
    ),
}
"""Each wrong result of a release: its reason, the releases, and the differences that it explains.

A pattern is searched for in a difference as `dotted` writes it, and names the study and the key.
"""


@pytest.fixture(params=RELEASES + ELSEWHERE, ids=lambda folder: folder.name)
def release(request):
    return request.param


def transcript(*flags):
    """From a process of its own, as a user's program has, with the package that is under test."""
    path = [str(Path(hg.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    scratch = str(Path.cwd().parent)  # The test's own folder, where commits may wait for no disk.
    done = subprocess.run(
        [sys.executable, HERE / "program.py", *flags],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path), "TMPDIR": scratch},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def read(file):
    return json.loads(file.read_text("utf-8"))


def saved_reports(release):
    return {file.stem: read(file) for file in sorted(release.glob("reports/*.json"))}


def differences(then, now, path=""):
    """Where `now` breaks with `then`. It may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{path}[{key!r}]")
            else:
                yield f"{path}[{key!r}] is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(then, list) and isinstance(now, list):
        yield f"{path} had {len(then)} items, and has {len(now)}: {now!r:.200}"
    elif type(then) is float and type(now) in (int, float):
        if not math.isclose(then, now, rel_tol=1e-6, abs_tol=1e-9):
            yield f"{path} was {then}, and is {now}"
    elif type(then) is not type(now) or then != now:
        yield f"{path} was {then!r:.200}, and is {now!r:.200}"


def dotted(difference):
    """The difference with a short path, such as `.reading.report trees.estimate.run was ...`."""
    short = re.sub(r"\['guard (\w+ \w+)[^']*'\]\['json'\]", r"['\1']", difference)
    return re.sub(r"\['([^']*)'\]", r".\1", short)


def as_reports(by_study):
    """Reports under the keys that they have in a difference of transcripts."""
    return {f"report {name}": report for name, report in by_study.items()}


def assert_kept(release, then, now):
    excused = [
        p for names, patterns in CORRECTED.values() if release.name in names for p in patterns
    ]
    found = map(dotted, differences(then, now))
    found = [each for each in found if not any(re.search(p, each) for p in excused)]
    if found:
        heading = f"{len(found)} differences from {release.name}:"
        pytest.fail("\n".join([heading, *found[:50]]), pytrace=False)


def test_the_comparison_allows_only_new_keys_and_rounding():
    then = {"a": [{"b": 0.5, "c": 1}], "d": [1], "e": None}
    assert not list(differences(then, then | {"a": [{"b": 0.5 + 1e-9, "c": 1, "new": 2}]}))
    assert list(differences(then, {"a": [{"b": 0.51, "c": True}], "d": [1, 2]})) == [
        "['a'][0]['b'] was 0.5, and is 0.51",
        "['a'][0]['c'] was 1, and is True",
        "['d'] had 1 items, and has 2: [1, 2]",
        "['e'] is gone",
    ]


def test_the_program_does_what_it_did_in_every_release():
    assert RELEASES
    now = transcript()
    for release in RELEASES:
        assert_kept(release, read(release / "transcript.json"), now)


def test_its_ledger_and_every_saved_report_verify(release, guard):
    program.restore(release)
    assert json.loads(guard("verify", "--format", "json").stdout)["witnessed"]
    reports = sorted(release.glob("reports/*"))
    assert {report.suffix for report in reports} == {".html", ".json", ".md", ".txt"}
    for report in reports:
        receipt = json.loads(guard("verify", report, "--format", "json").stdout)["receipt"]
        assert (receipt["study"], receipt["true"], receipt["stale"]) == (report.stem, True, False)


def test_its_studies_keep_their_counts_scores_and_stamps(release, guard):
    program.restore(release)
    then = saved_reports(release)
    assert sorted(program.studies()) == sorted(then)
    now = {name: json.loads(guard("report", name, "--format", "json").stdout) for name in then}
    assert_kept(release, as_reports(program.plain(then)), as_reports(program.plain(now)))
    for name, report in then.items():
        # Masked in a transcript, but within one ledger they are facts.
        for key, field in (("runs", "id"), ("looks", "at")):
            assert [each[field] for each in now[name][key]] == [each[field] for each in report[key]]
        if digest := (report["estimate"] or {}).get("data"):
            assert now[name]["estimate"]["data"] == digest
        # Today's stamps were compared with the release's above. Python must give the same ones.
        assert hg.load(name).test.stamp in [holdout["stamp"] for holdout in now[name]["holdouts"]]


def test_the_program_run_again_on_its_ledger_changes_no_count(release):
    now = transcript("--again", release)
    afterwards = now.pop("afterwards")
    assert afterwards["guard verify"] == {"exit": 0}

    reports = program.plain(saved_reports(release))
    for report in reports.values():
        for holdout in report["holdouts"]:
            del holdout["replays"], holdout["refusals"]  # Accesses, which do add up.
    today = {name: afterwards[f"guard report {name} --format json"]["json"] for name in reports}
    assert_kept(release, as_reports(reports), as_reports(today))

    expected = {
        part: {name: repeated(step) for name, step in steps.items() if name in now[part]}
        for part, steps in read(release / "transcript.json").items()
        if part in now
    }
    del expected["resplit"]["seal"]  # It opens the later split now.
    assert_kept(release, expected, now)


def repeated(step):
    """What a step gives the second time: the same, but as a replay and under today's stamp."""
    if isinstance(step, list):
        return [repeated(item) for item in step]
    if not isinstance(step, dict):
        return step
    moving = ("stamp", "looks", "replays", "refusals", "warning", "new_runs", "new_looks")
    kept = {key: repeated(value) for key, value in step.items() if key not in moving}
    return kept | {"replay": True} if "replay" in step else kept
