"""`guard watch`: guard a script without changing it."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType, TracebackType

import click

from holdout_guard.cli.options import examples, ledger_option
from holdout_guard.errors import BadInput, GuardError, LedgerError, in_terminal, with_ledger
from holdout_guard.ledger.policy import policy_names

_INTERRUPTED = 128 + signal.SIGINT


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=examples("guard watch --max-looks 5 train.py --epochs 3"),
)
@click.option("--study", metavar="S", help="The study to record into. Default: the script's name.")
@click.option(
    "--test",
    metavar="NAME",
    help="The variable, file or split that is the test set, if the script scores several sets.",
)
@click.option(
    "--policy",
    type=click.Choice(policy_names(sealed=False)),
    help="With once, stop the script at its second look. With counted, stop it after --max-looks.",
)
@click.option(
    "--max-looks",
    type=int,
    metavar="N",
    help="Stop the script before the study has more than N looks in total.",
)
@ledger_option
@click.option("-m", "is_module", is_flag=True, help="Run SCRIPT as a module, like `python -m`.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def watch(
    context: click.Context,
    study: str | None,
    test: str | None,
    policy: str | None,
    max_looks: int | None,
    ledger: str | None,
    is_module: bool,
    script: str,
    args: tuple[str, ...],
) -> None:
    """Run an unchanged script or notebook, and count its looks.

    The script's splits, cross-validations and test scores are recorded as a study, and the stamp is
    printed at the end. Put the options of `guard watch` before SCRIPT. Everything after SCRIPT is
    passed on to the script as its ARGS.

    By default the script is only observed. If you set a limit, or its rows belong to a study that
    has one, the script is stopped before a look that would exceed it.

    Exits with the script's own code, or with 1 if a limit stopped the script. If there is a limit
    and --test names no set that was scored, a script that succeeds gives 2.
    """
    own_process = _is_the_process(context)
    with _imports_kept_for_good() if own_process else nullcontext():
        from holdout_guard.watcher import session
        from holdout_guard.watcher.runner import Module, Script

    program = Module(script, args) if is_module else Script(script, args)
    code = 0
    interrupted: list[ModuleType] = []
    if own_process and os.name == "posix":
        # Registered first, so that it comes after the script's own handlers.
        atexit.register(_die_if_interrupted, interrupted)
    name = program.name if study is None else study
    with (
        program.as_main(for_good=own_process),
        session.watch(name, test=test, policy=policy, max_looks=max_looks, ledger=ledger),
    ):
        try:
            program.run()
        except KeyboardInterrupt as error:
            _show_traceback(error)
            interrupted.append(program.module)
            code = _INTERRUPTED
        except Exception as error:
            code = _report_failure(
                error, ledger, stopped=session.STOPPED in getattr(error, "__notes__", ())
            )
        if code:  # Leaving from within the watch keeps it from raising an error of its own.
            context.exit(code)


@contextmanager
def _imports_kept_for_good() -> Iterator[None]:
    """Take what the block imports out of the garbage collector's searches, which it would slow.

    This must come before the script has any object, since the script's must still be collected.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_the_process(context: click.Context) -> bool:
    """Return True if the process ends with this command.

    That holds when the `guard` launcher called it. A program or a test that calls `main` goes on
    afterwards, and needs its own `__main__` back.
    """
    callers = (
        str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe())
    )
    inner = ("click.core", "click.decorators", "holdout_guard.cli")
    launcher = next((name for name in callers if not name.startswith(inner)), None)
    is_entry = vars(sys.modules["__main__"]).get("main") is context.find_root().command
    return is_entry and launcher == "__main__" and context.info_name in sys.argv[1:]


def _report_failure(error: Exception, ledger: str | None, *, stopped: bool) -> int:
    """Show the error that ended the script, and return the exit code.

    `stopped` says that the watcher raised the error to enforce a policy.
    """
    frames = _scripts_frames(error)
    if not (stopped and isinstance(error, GuardError) and frames):
        _show_traceback(error)
        return 1
    place = f"{Path(frames.tb_frame.f_code.co_filename).name}, line {frames.tb_lineno}"
    message = with_ledger(in_terminal(error), ledger)
    click.echo(f"Error: {type(error).__name__} in {place}: {message}", err=True)
    return 2 if isinstance(error, BadInput | LedgerError) else 1


def _show_traceback(error: BaseException) -> None:
    """Print the error as Python would have, had the script run unwatched."""
    frames = _scripts_frames(error)
    sys.last_value = error
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def _scripts_frames(error: BaseException) -> TracebackType | None:
    """Return the error's traceback without the frames that watching added."""
    from holdout_guard.watcher.patches import LAUNCHERS

    kept, entry = [], error.__traceback__
    while entry:
        module = str(entry.tb_frame.f_globals.get("__name__"))
        if not module.startswith((*LAUNCHERS, "IPython.core.interactiveshell")):
            kept.append(entry)
        entry = entry.tb_next
    frames = None
    for each in reversed(kept):
        frames = TracebackType(frames, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return frames


def _die_if_interrupted(scripts: list[ModuleType]) -> None:
    """End by the signal itself, as Python does, which makes a shell's loop stop too."""
    for script in scripts:
        vars(script).clear()  # Closes the files that it left open.
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
