"""Which of a network's passes are looks: not training rows or folds, but also parts of a set."""

import copy

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, train_test_split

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

    def download(self):
        """Published data sets have this method."""

    def __len__(self):
        return len(self.y)

    def __getitem__(self, at):
        return self.X[at] + self.noise * torch.randn(4), self.y[at]


def import_keras():
    return pytest.importorskip("keras")


def keras_network():
    keras = import_keras()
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


@pytest.mark.parametrize("framework", ["torch", "keras"])
@pytest.mark.parametrize("then", ["nothing", "a file", "a split"])
def test_folds_are_cross_validation_even_if_they_are_called_test(framework, then, capsys):
    def fit_and_score(X, y, X_test, y_test):
        if framework == "keras":
            model = keras_network()
            model.fit(X, y, verbose=0)
            return model.evaluate(X_test, y_test, verbose=0)
        net, test_loader = network(), loader(X_test, y_test)
        train(net, loader(X, y))
        return evaluate(net, test_loader)

    with hg.watch("w"):
        X, y = rows(120, 0)
        X_test, y_test = rows(30, 1)
        if then == "a split":
            X, X_test, y, y_test = train_test_split(X, y, random_state=0)
        for fitted, held in KFold(3).split(X):
            fit_and_score(X[fitted], y[fitted], X[held], y[held])
        if then != "nothing":
            fit_and_score(X, y, X_test, y_test)
    if then == "nothing":
        assert "fold after fold is cross-validation" in capsys.readouterr().err
        with pytest.raises(hg.GuardError):
            hg.load()
    else:
        assert outcome() == (1, set())


def test_a_test_set_of_a_folds_size_that_every_fold_scores_is_counted():
    with hg.watch("w"):
        (X, y), test_loader = rows(120, 0), loader(*rows(40, 1))
        for fitted, held in KFold(EPOCHS).split(X):
            net = network()
            train(net, loader(X[fitted], y[fitted]))
            for each in (loader(X[held], y[held]), test_loader):
                evaluate(net, each)
    assert outcome() == REUSED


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
        net, best, val_loader = network(), np.inf, None
        for _ in range(EPOCHS):
            if anew or val_loader is None:
                val_loader = DataLoader(Noisy(train=False), 8, shuffle=True)
            train(net, loader(*rows(64, 0)))
            loss = first_batches(net, val_loader)
            if loss < best:
                best = loss
                torch.save(net.state_dict(), "best.pt")
        evaluate(net, val_loader)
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


@pytest.mark.parametrize("is_split", [False, True])
def test_layers_that_are_called_one_after_another_are_one_network(is_split):
    with hg.watch("w"):
        X, X_test, y, y_test = np.split(rows(100, 0)[0], [60]) + np.split(rows(100, 0)[1], [60])
        if is_split:
            X, X_test, y, y_test = train_test_split(*rows(100, 0), random_state=0)
        X_test = torch.tensor(X_test)
        net = torch.nn.Sequential(*(torch.nn.Linear(4, width) for width in (4, 4, 2)))
        for _ in range(EPOCHS):
            optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
            logits = net.forward(torch.tensor(X))
            torch.nn.functional.cross_entropy(logits, torch.tensor(y)).backward()
            optimizer.step()
            with torch.no_grad():
                accuracy_score(y_test, net.forward(X_test).argmax(1))
    assert outcome() == REUSED


def test_features_that_a_network_extracts_for_another_model_are_no_look():
    def features(batches):
        with torch.no_grad():
            return torch.cat([frozen(X) for X, _ in batches]).numpy()

    with hg.watch("w"):
        frozen, (X, y), (X_test, y_test) = torch.nn.Linear(4, 6), rows(64, 0), rows(40, 1)
        train_loader, test_loader = loader(X, y), loader(X_test, y_test)
        model = LogisticRegression().fit(features(train_loader), y)
        model.score(features(test_loader), y_test)
    assert outcome() == (1, set())


@pytest.mark.parametrize("other", ["hidden layer", "with softmax"])
def test_keras_predictions_count_only_if_they_are_a_trained_models(other):
    keras = import_keras()
    X_test, y_test = rows(40, 1)
    with hg.watch("w"):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dense(2)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(*rows(64, 0), verbose=0)
        if other == "hidden layer":
            model.evaluate(X_test, y_test, verbose=0)
        layers = model.layers[:1] if other == "hidden layer" else [model, keras.layers.Softmax()]
        keras.Sequential(layers).predict(X_test, verbose=0)
    assert outcome() == (1, set())


@pytest.mark.parametrize("beside", ["file name", "attention_mask"])
def test_predictions_for_a_loader_without_labels_are_no_look(beside):
    X = torch.tensor(rows(40, 1)[0])
    other = "photo.jpg" if beside == "file name" else torch.ones(4)
    with hg.watch("w"):
        net, test_loader = network(), DataLoader([{"x": x, beside: other} for x in X], 16)
        train(net, loader(*rows(64, 0)))
        with torch.no_grad():
            for batch in test_loader:
                net(batch["x"])
    assert outcome() == UNSEEN


def test_a_loader_of_texts_and_their_labels_is_labelled():
    with hg.watch("w"):
        net, test_loader = network(), DataLoader([(str(at), at % 2) for at in range(40)], 16)
        train(net, loader(*rows(64, 0)))
        evaluate(
            net, ((torch.tensor([[float(t)] * 4 for t in texts]), y) for texts, y in test_loader)
        )
    assert outcome() == (1, set())


@pytest.mark.parametrize("is_published", [False, True])
def test_train_false_outweighs_a_variables_name_only_in_a_published_data_set(is_published):
    own = loader(*rows(48, 1)).dataset
    own.train = False
    with hg.watch("w"):
        net, best = network(), np.inf
        val_loader = DataLoader(Noisy(train=False) if is_published else own, 16)
        for _ in range(EPOCHS):
            train(net, loader(*rows(64, 0)))
            loss = evaluate(net, val_loader)
            if loss < best:
                best = loss
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == (CHOSEN if is_published else (0, {"test-set-unknown"}))


def test_a_keras_model_has_not_learnt_what_another_of_its_shape_did():
    with hg.watch("w"):
        X, y = rows(120, 0)
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        scored, final = keras_network(), keras_network()
        scored.fit(X_train, y_train, verbose=0)
        final.fit(X, y, verbose=0)
        scored.evaluate(X_test, y_test, verbose=0)
    assert outcome() == (1, set())


def test_two_networks_that_predict_before_either_is_scored_take_two_looks():
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = train_test_split(*rows(200, 0), random_state=0)
        nets = [network(), torch.nn.Linear(4, 2)]
        for net in nets:
            train(net, loader(X_train, y_train))
        with torch.no_grad():
            predicted = [net(torch.tensor(X_test)).argmax(1) for net in nets]
        assert not torch.equal(*predicted)
        for each in predicted:
            accuracy_score(y_test, each)
    assert outcome() == (2, {"test-reused"})


def outputs_of(net, batches):
    with torch.no_grad():
        return torch.cat([net(X) for X, _ in batches])


def split_into_loaders():
    X, y = rows(400, 0)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    return loader(X_train[:16], y_train[:16]), loader(X_test, y_test), y_test


@pytest.mark.parametrize("epochs", [2, 12])
@pytest.mark.parametrize("form", ["classes", "probabilities"])
def test_passes_that_are_scored_only_afterwards_take_one_look_each(epochs, form):
    with hg.watch("w"):
        net, outputs = network(), []
        batches, test_loader, y_test = split_into_loaders()
        for _ in range(epochs):
            train(net, batches)
            outputs.append(outputs_of(net, test_loader))
        if form == "classes":
            scores = [accuracy_score(y_test, each.argmax(1)) for each in outputs]
        else:
            scores = [roc_auc_score(y_test, each.softmax(1)[:, 1]) for each in outputs]
    test = hg.load().test
    assert test.looks == epochs
    assert {round(each.score, 6) for each in test.results} == {round(each, 6) for each in scores}


@pytest.mark.parametrize("goes_back", [False, True])
def test_an_early_epoch_is_the_estimate_only_if_the_script_went_back_to_it(goes_back):
    for _ in range(2):
        with hg.watch("w"):
            net = network()
            batches, test_loader, y_test = split_into_loaders()
            train(net, batches)
            early = copy.deepcopy(net)
            accuracy = accuracy_score(y_test, outputs_of(net, test_loader).argmax(1))
            for _ in range(2):
                train(net, batches)
                evaluate(net, test_loader)
            if goes_back:
                evaluate(early, test_loader)
        estimate = hg.load().report().to_dict()["estimate"]
        assert hg.load().test.looks == 3
        assert (estimate and estimate["score"]) == (pytest.approx(accuracy) if goes_back else None)


def pass_over_strings(strings, *, trains=True):
    X = torch.tensor(rows(40, 1)[0])
    with hg.watch("w"):
        net, test_loader = network(), DataLoader(list(zip(X, strings, strict=True)), 16)
        if trains:
            train(net, loader(*rows(64, 0)))
        outputs_of(net, test_loader)


def test_the_names_of_classes_are_labels():
    pass_over_strings(["cat", "dog"] * 20)
    assert outcome() == (1, set())


@pytest.mark.parametrize("trains", [False, True])
def test_strings_that_may_be_labels_are_admitted_and_fail_the_check(guard, capsys, trains):
    pass_over_strings([f"a photo of {count} cats" for count in range(40)], trains=trains)
    assert "DataLoader of 40 rows that came with strings" in capsys.readouterr().err
    assert "FAIL warning no-score-seen" in guard("check", code=1).output


def test_file_names_raise_no_doubt(capsys):
    pass_over_strings([f"{count}.jpg" for count in range(40)], trains=False)
    assert "strings" not in capsys.readouterr().err


def test_sealing_under_the_name_of_a_study_without_rows_says_that_it_was_watched():
    pass_over_strings(["cat", "dog"] * 20)
    with pytest.raises(hg.SealConflict, match="in which a watch only counts looks"):
        hg.seal("w", *rows(100, 2))
