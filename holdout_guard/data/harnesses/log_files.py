"""Finds the evaluation logs in a file or folder, and reads each with its harness's reader."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from holdout_guard.data.harnesses import inspect_logs, lm_eval_logs, promptfoo_logs
from holdout_guard.data.harnesses.evaluation import Evaluation, Hashes
from holdout_guard.errors import BadInput

_LOG_NAME = re.compile(r"(results_)?\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d")
_LOG_START = re.compile(rb'"eval"\s*:\s*\{|"evalId"|^\s*\{\s*"results"\s*:\s*\{')
"""With `_LOG_NAME`, tells a damaged log from other damaged JSON."""
_PACKAGE_FOLDERS = ("node_modules", "site-packages")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, json.JSONDecodeError, UnicodeDecodeError)
_WRONG_FIELDS = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RuntimeError)


@dataclass
class EvaluationLogs:
    """The evaluations at a path, and what could not be read there."""

    location: str
    evaluations: list[Evaluation] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The cause for each file that adds nothing, by its path."""
    incomplete: dict[Path, str] = field(default_factory=dict)
    """The task of each samples file that lacks some of that task's questions."""


def has_logs(path: Path) -> bool:
    """Return whether the file is an evaluation log, sound or not, or the folder holds one."""
    for file in _files(path):
        logs = EvaluationLogs(str(file))
        if file.suffix.lower() != ".json" or _read_into(logs, file) or logs.skipped:
            return True
    return False


def read_logs(path: Path) -> EvaluationLogs:
    """Read every log at a path. A file that cannot be read is noted, and stops no other."""
    logs, files = EvaluationLogs(str(path)), list(_files(path))
    samples = [file for file in files if _is_samples(file)]
    if samples == [path]:
        files = _results_beside(path)
    shared: dict[bytes, Hashes] = {}
    for file in (file for file in files if not _is_samples(file)):
        for each in _read_into(logs, file):
            if samples == [path] and lm_eval_logs.samples_file(file, each.task) != path:
                continue
            # Most logs ask the same questions, so one copy of their hashes serves all.
            questions = shared.setdefault(each.questions.tobytes(), each.questions)
            texts = shared.setdefault(each.texts.tobytes(), each.texts)
            logs.evaluations.append(replace(each, questions=questions, texts=texts))
    for file in samples:
        if not _results_beside(file):
            logs.skipped[str(file)] = (
                "its results_TIME.json is not beside it, and samples alone name no model"
            )
    return logs


def files_under(path: Path) -> Iterator[Path]:
    """Yield a file, or a folder's files, leaving out hidden folders and installed packages."""
    walk = os.walk(path) if path.is_dir() else [(str(path.parent), [], [path.name])]
    for folder, subfolders, names in walk:
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n not in _PACKAGE_FOLDERS)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("._"))


def _files(path: Path) -> Iterator[Path]:
    """Yield the files that may be logs by their names."""
    for file in files_under(path):
        if (file.suffix.lower() in (".eval", ".json") or _is_samples(file)) and file.is_file():
            yield file


def _is_samples(file: Path) -> bool:
    is_named_so = file.name.startswith("samples_") and file.suffix == ".jsonl"
    return is_named_so and bool(lm_eval_logs.TIME_IN_NAME.search(file.name))


def _results_beside(samples: Path) -> list[Path]:
    (time,) = lm_eval_logs.TIME_IN_NAME.findall(samples.name)
    return sorted(samples.parent.glob(f"*{time}.json"))


def _read_into(logs: EvaluationLogs, file: Path) -> list[Evaluation]:
    """Return a file's evaluations, or else note in `logs` why it has none."""
    try:
        return _read(file, logs.incomplete)
    except BadInput as error:
        cause = str(error)
    except OSError as error:
        cause = error.strerror or "it is damaged"
    except _DAMAGE:
        cause = "it is cut short or damaged, or is still being written"
    except _WRONG_FIELDS as error:
        cause = f"a field is missing or has another form than its harness writes ({error!r:.80})"
    logs.skipped[str(file)] = cause
    return []


def _read(file: Path, incomplete: dict[Path, str]) -> list[Evaluation]:
    """Return a file's evaluations. A JSON file that is no log has none."""
    if file.suffix.lower() == ".eval":
        return [inspect_logs.read_archive(file)]
    content = file.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        if _LOG_NAME.match(file.name) or _LOG_START.search(content[:1000]):
            raise
        return []
    if not isinstance(document, dict):
        return []
    if inspect_logs.is_log(document):
        return [inspect_logs.evaluation_of(document, document.get("samples") or ())]
    if promptfoo_logs.is_log(document):
        return promptfoo_logs.evaluations_of(document, file.stem)
    if not lm_eval_logs.is_log(document):
        return []
    found = lm_eval_logs.evaluations_of(
        document, lambda task: lm_eval_logs.read_samples(lm_eval_logs.samples_file(file, task))
    )
    for evaluation in found:
        samples = lm_eval_logs.samples_file(file, evaluation.task)
        if len(evaluation.questions) < evaluation.rows and samples.exists():
            incomplete[samples] = evaluation.task
    return found
