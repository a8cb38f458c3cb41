"""Which of a network's passes are looks: not training rows or folds, but also parts of a set."""

import os

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import holdout_guard as hg
from tests.watcher.torch_loops import (
    CHOSEN,
    EPOCHS,
    NO_GUARD_WARNINGS,
    REUSED,
    DataLoader,
    evaluate,
    loader,
    network,
    outcome,
    rows,
    torch,
    train,
)

pytestmark = NO_GUARD_WARNINGS
UNSEEN = (0, {"no-score-seen"})


class Noisy(torch.utils.data.Dataset):
    """A data set with an official split, and with augmentation as an option."""

    def __init__(self, *, train, noise=0.0):
        self.train, self.noise = train, noise
        self.X, self.y = map(torch.tensor, rows(64, 0) if train else rows(48, 1))

    def __len__(self):
        return len(self.y)

    def __getitem__(self, at):
        return self.X[at] + self.noise * torch.randn(4), self.y[at]


def keras_network():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    model = keras.Sequential([keras.layers.Dense(2, activation="softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


@pytest.mark.parametrize("count", [64, 30])
def test_training_rows_in_another_loader_are_no_held_out_set(count):
    X, y = rows(64, 0)
    with hg.watch("w"):
        net, eval_loader = network(), loader(X[:count], y[:count])
        evaluate(net, eval_loader)
        for _ in range(EPOCHS):
            train(net, loader(X, y, shuffle=True))
            evaluate(net, eval_loader)
    assert outcome() == UNSEEN


def test_the_training_split_without_its_augmentation_is_no_held_out_set():
    with hg.watch("w"):
        net, batches = network(), DataLoader(Noisy(train=True, noise=0.1), 16)
        clean, held = DataLoader(Noisy(train=True), 16), DataLoader(Noisy(train=False), 16)
        for _ in range(EPOCHS):
            train(net, batches)
            evaluate(net, clean)
            evaluate(net, held)
    assert outcome() == REUSED


def test_a_metric_of_the_tensor_that_was_trained_on_is_no_look():
    with hg.watch("w"):
        net, (X, y) = network(), map(torch.tensor, rows(64, 0))
        for _ in range(EPOCHS):
            train(net, [(X, y)])
            with torch.no_grad():
                accuracy_score(y, net(X).argmax(1))
    assert outcome() == UNSEEN


def test_keras_on_some_of_its_training_rows_takes_no_look():
    model, (X, y) = keras_network(), rows(64, 0)
    with hg.watch("w"):
        model.fit(X, y, verbose=0)
        model.evaluate(X[:30], y[:30], verbose=0)
    assert outcome() == UNSEEN


def test_training_rows_that_are_called_test_are_counted():
    X, y = rows(64, 0)
    with hg.watch("w"):
        net, test_loader = network(), loader(X[:30], y[:30])
        train(net, loader(X, y))
        evaluate(net, test_loader)
    assert outcome() == (1, set())


def test_held_out_rows_stay_so_when_the_network_is_refitted_on_all():
    X, y = rows(100, 0)
    with hg.watch("w"):
        net, held = network(), loader(X[60:], y[60:])
        for count in (60, 100):
            train(net, loader(X[:count], y[:count]))
            evaluate(net, held)
    assert outcome() == (2, {"test-reused"})


def test_rows_with_few_values_are_held_out_though_training_has_their_like():
    X, y = rows(400, 0)
    with hg.watch("w"):
        net = network()
        train(net, loader(np.sign(X[:360]), y[:360]))
        evaluate(net, loader(np.sign(X[360:]), y[360:]))
    assert outcome() == (1, set())


def test_a_loop_that_updates_its_weights_by_hand_trains():
    with hg.watch("w"):
        net, batches, held = network(), loader(*rows(64, 0)), loader(*rows(40, 1))
        for _ in range(EPOCHS):
            for X, y in batches:
                net.zero_grad()
                torch.nn.functional.cross_entropy(net(X), y).backward()
                for weights in net.parameters():
                    weights.data -= 0.1 * weights.grad
            evaluate(net, held)
    assert outcome() == REUSED


def test_gradients_of_the_inputs_leave_a_pass_an_evaluation():
    with hg.watch("w"):
        net = network()
        train(net, loader(*rows(64, 0)))
        for X, y in loader(*rows(40, 1)):
            torch.nn.functional.cross_entropy(net(X.requires_grad_()), y).backward()
    assert outcome() == (1, set())


def first_batches(net, batches, count=2):
    total = 0.0
    with torch.no_grad():
        for at, (X, y) in enumerate(batches):
            if at == count:
                break
            total += torch.nn.functional.cross_entropy(net(X), y).item()
    return total


@pytest.mark.parametrize("anew", [False, True])
def test_an_evaluation_that_leaves_its_loader_early_is_a_look(anew):
    with hg.watch("w"):
        net, best, held = network(), np.inf, None
        for _ in range(EPOCHS):
            if anew or held is None:
                held = DataLoader(Noisy(train=False), 8, shuffle=True)
            train(net, loader(*rows(64, 0)))
            loss = first_batches(net, held)
            if loss < best:
                best = loss
                torch.save(net.state_dict(), "best.pt")
        evaluate(net, held)
    assert outcome() == CHOSEN


def test_a_policy_stops_a_loop_that_leaves_its_loader_early_at_its_next_step():
    with hg.watch("w", policy="once"):
        net, test_loader = network(), loader(*rows(64, 1))
        train(net, loader(*rows(64, 0)))
        first_batches(net, test_loader)
        train(net, loader(*rows(64, 0)))
        first_batches(net, test_loader)
        with pytest.raises(hg.HoldoutSpent):
            train(net, loader(*rows(64, 0)))
