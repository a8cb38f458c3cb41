"""The parts of a small hand-written PyTorch script, and what a watch of it came to."""

import numpy as np
import pytest

import holdout_guard as hg
from tests.cases import findings

torch = pytest.importorskip("torch")
DataLoader, TensorDataset = torch.utils.data.DataLoader, torch.utils.data.TensorDataset
NO_GUARD_WARNINGS = pytest.mark.filterwarnings(
    "default", "error::holdout_guard.errors.GuardWarning"
)
EPOCHS = 3


def rows(count, seed):
    X = np.random.default_rng(seed).normal(size=(count, 4)).astype("float32")
    return X, (X[:, 0] + X[:, 1] > 0).astype("int64")


def loader(X, y, **options):
    return DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), batch_size=16, **options)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 2))


def train(net, batches):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for X, y in batches:
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(net(X), y)).backward()
        optimizer.step()
    return loss.item()


def evaluate(net, test_loader):
    with torch.no_grad():
        return sum(torch.nn.functional.cross_entropy(net(X), y).item() for X, y in test_loader)


def outcome():
    """The looks, and the findings that are not notes."""
    study = hg.load()
    return study.test.looks, {code for code, level in findings(study).items() if level != "note"}


REUSED, CHOSEN = (EPOCHS, {"test-reused"}), (EPOCHS, {"test-reused", "chosen-on-test"})
