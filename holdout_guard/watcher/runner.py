"""Runs a script or a module as `python` would, and a notebook as Jupyter would."""

import builtins
import json
import runpy
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from holdout_guard.errors import BadInput


class Program(ABC):
    """Code that is run as `__main__`."""

    def __init__(self, name: str, argv: list[str], folder: Path) -> None:
        self.name = name
        """The default name of the program's study."""
        self._argv, self._folder = argv, folder
        self.module = ModuleType("__main__")

    @abstractmethod
    def run(self) -> None:
        """Run the program, and raise whatever it raises."""

    @contextmanager
    def as_main(self, *, for_good: bool) -> Iterator[None]:
        """Make the script `__main__` and set `sys.argv`, from which the ledger reads its name.

        With `for_good`, neither is restored, since exit handlers and threads outlive the last line.
        """
        vars(self.module).update(__builtins__=builtins, __annotations__={})
        before = sys.argv, sys.path[:], sys.modules["__main__"]
        sys.argv, sys.modules["__main__"] = self._argv, self.module
        if not sys.flags.safe_path:
            sys.path[0] = str(self._folder)
        try:
            yield
        finally:
            if not for_good:
                sys.argv, sys.path[:], sys.modules["__main__"] = before


class Module(Program):
    """A module or a package, found and run as by `python -m`."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        super().__init__(name, ["-m", *arguments], Path.cwd())
        # Finding a submodule would import its package before the watch begins.
        package = name.partition(".")[0]
        if not package or not (PathFinder.find_spec(package, [""]) or find_spec(package)):
            raise BadInput(f"There is no module named {name!r}. Name one that `python -m` runs.")

    def run(self) -> None:
        # The interpreter calls this for -m. `run_module` would take `__main__` from exit handlers.
        runpy._run_module_as_main(self.name)  # type: ignore[attr-defined]


class Script(Program):
    """A script or a notebook. It is read at once, so that a bad file fails before any watch."""

    def __init__(self, path: str, arguments: Sequence[str]) -> None:
        self._path = Path(path).absolute()
        super().__init__(self._path.stem, [path, *arguments], self._path.resolve().parent)
        try:
            self._source = self._path.read_bytes()
        except OSError as error:
            raise BadInput(
                f"Cannot read {path}: {error.strerror}. Name a Python script or a notebook."
            ) from None
        is_notebook = self._path.suffix.lower() == ".ipynb"
        self._cells = _code_cells(path, self._source) if is_notebook else None
        if is_notebook and find_spec("IPython") is None:
            raise BadInput(
                "Running a notebook needs IPython. In the folder of Holdout Guard's source, run: "
                'pip install ".[notebook]"'
            )

    def run(self) -> None:
        """Run the script or the notebook's cells, and raise whatever they raise."""
        if self._cells is None:
            self._run_file()
        else:
            from holdout_guard.watcher.notebooks import run_cells

            run_cells(self._path, self._cells, self.module)

    def _run_file(self) -> None:
        # runpy would put `__file__` into sys.argv, and take the module away from exit handlers.
        file = str(self._path)
        vars(self.module).update(
            __file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file)
        )
        exec(compile(self._source, file, "exec", dont_inherit=True), vars(self.module))


def _code_cells(path: str, content: bytes) -> list[tuple[str, list[str]]]:
    """Return each code cell's source and tags. Raise `BadInput` if it is no Python notebook."""
    try:
        notebook = json.loads(content)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = [
            ("".join(cell["source"]), list(cell.get("metadata", {}).get("tags", ())))
            for cell in notebook["cells"]
            if cell["cell_type"] == "code"
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadInput(
            f"{path} is not a notebook in Jupyter's format 4. Open it in Jupyter and save it."
        ) from None
    if not str(language).lower().startswith("python"):
        raise BadInput(f"{path} is written in {language}, and only Python can be watched.")
    return cells
