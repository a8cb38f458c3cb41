"""Python's search for reference cycles, which a large ledger makes slow."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_collector() -> Iterator[None]:
    """For reading events or importing: searching all that they make would double their time."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Or else one thread could switch it off just after another switched it on.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def skip_final_collection() -> None:
    """For a process that only reads: it has nothing to finalise, and the search at exit is slow."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
