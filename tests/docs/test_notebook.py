"""Runs the example notebook in a real kernel."""

import pytest

import holdout_guard as hg
from tests.docs.pages import DOCS


def test_the_notebook_run_twice_in_a_real_kernel_takes_one_look(project, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(project.parent / "ipython"))
    for replay in (False, True):
        notebook = nbformat.read(DOCS / "examples" / "notebook.ipynb", as_version=4)
        nbclient.NotebookClient(notebook, timeout=300).execute()
        shown = {
            cell.id: cell.outputs[-1].data["text/html"]
            for cell in notebook.cells
            if cell.cell_type == "code"
        }
        assert ("viewed once" if replay else "never viewed") in shown["seal"]
        assert "ridge-0.1" in shown["choose"]
        assert ("A replay" in shown["look"]) == replay
        score = hg.load().report().to_dict()["estimate"]["score"]
        for card in (shown["look"], shown["report"]):
            assert f"rmse {score:.3f}" in card
            assert "Test set viewed once." in card
        assert hg.load().test.looks == 1
