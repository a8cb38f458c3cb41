"""A hand-written loop is `chosen-on-test` only if a test score decided which weights it kept."""

import numpy as np
import pytest

import holdout_guard as hg
from tests.watcher.torch_loops import (
    CHOSEN,
    EPOCHS,
    NO_GUARD_WARNINGS,
    REUSED,
    evaluate,
    loader,
    network,
    outcome,
    rows,
    torch,
    train,
)

pytestmark = NO_GUARD_WARNINGS


@pytest.fixture
def batches():
    return loader(*rows(64, 0))


@pytest.fixture
def test_loader():
    return loader(*rows(40, 1))


def test_weights_that_were_trained_since_their_last_look_were_not_chosen_by_it(
    batches, test_loader
):
    with hg.watch("w"):
        net, best = network(), np.inf
        for _ in range(EPOCHS):
            loss = train(net, batches)
            if loss < best:
                best = loss
                torch.save(net.state_dict(), "best.pt")
            evaluate(net, test_loader)
    assert outcome() == REUSED


def test_a_training_loss_that_is_averaged_after_the_look_is_no_test_score(batches, test_loader):
    with hg.watch("w"):
        net, best = network(), np.inf
        for _ in range(EPOCHS):
            total = train(net, batches)
            evaluate(net, test_loader)
            mean = total / len(batches)
            if mean < best:
                best = mean
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == REUSED


@pytest.mark.parametrize("by", ["validation", "test"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_score_that_is_worked_out_after_two_passes_belongs_to_its_own(
    by, order, batches, test_loader
):
    with hg.watch("w"):
        net, best, val_loader = network(), np.inf, loader(*rows(30, 2))
        for _ in range(EPOCHS):
            train(net, batches)
            if order == 1:
                first = evaluate(net, val_loader)
                second = evaluate(net, test_loader)
            else:
                second = evaluate(net, test_loader)
                first = evaluate(net, val_loader)
            total = first if by == "validation" else second
            mean = total / 7
            if mean < best:
                best = mean
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == (CHOSEN if by == "test" else REUSED)


def test_a_score_that_is_called_validation_belongs_to_the_validation_set(batches, test_loader):
    with hg.watch("w"):
        net, best, val_loader = network(), np.inf, loader(*rows(30, 2))
        for _ in range(EPOCHS):
            train(net, batches)
            losses = [np.array([evaluate(net, each)]) for each in (val_loader, test_loader)]
            val_loss = losses[0].mean()
            if val_loss < best:
                best = val_loss
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == REUSED


def test_a_test_score_that_is_called_validation_still_chooses(batches, test_loader):
    with hg.watch("w"):
        net, best = network(), np.inf
        for _ in range(EPOCHS):
            train(net, batches)
            val_loss = evaluate(net, test_loader)
            if val_loss < best:
                best = val_loss
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == CHOSEN


def test_a_limit_on_epochs_or_time_is_no_record(batches, test_loader):
    with hg.watch("w"):
        net, done, max_rounds, stop_after = network(), 100, 100 + EPOCHS, 0.0
        while done < max_rounds:
            train(net, batches)
            evaluate(net, test_loader)
            done += 1
            elapsed = float(np.random.default_rng(done).random())
            if done >= max_rounds or elapsed > stop_after:
                torch.save(net.state_dict(), "last.pt")
    assert outcome() == REUSED


def test_a_record_may_have_any_name(batches, test_loader):
    with hg.watch("w"):
        net, so_far, kept = network(), np.inf, None
        for epoch in range(EPOCHS):
            train(net, batches)
            loss = evaluate(net, test_loader)
            if loss < so_far:
                so_far, kept = loss, epoch
                torch.save(net.state_dict(), f"{kept}.pt")
    assert outcome() == CHOSEN


def test_a_record_may_be_the_least_of_a_history(batches, test_loader):
    with hg.watch("w"):
        net, history = network(), []
        for _ in range(EPOCHS):
            train(net, batches)
            history.append(evaluate(net, test_loader))
            if history[-1] == min(history):
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == CHOSEN


def test_an_early_stopping_class_chooses_by_the_score_that_it_is_given(batches, test_loader):
    class Stopper:
        lowest, margin = np.inf, 1e-9

        def __call__(self, loss, net):
            self.latest = loss
            if self.latest > self.lowest - self.margin:
                return
            self.lowest = self.latest
            torch.save(net.state_dict(), "best.pt")

    with hg.watch("w"):
        net, stopper = network(), Stopper()
        for _ in range(EPOCHS):
            train(net, batches)
            stopper(evaluate(net, test_loader), net)
    assert outcome() == CHOSEN
