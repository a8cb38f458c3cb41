"""Watched deep learning: one evaluation of one set of weights is one look."""

import copy

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split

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


@pytest.mark.parametrize("saves", ["never", "always", "sometimes", "by training", "by test"])
def test_a_loop_takes_a_look_each_epoch_and_chooses_only_by_a_test_score(saves, guard):
    def script():
        net, batches, held = network(), loader(*rows(64, 0)), loader(*rows(40, 1), shuffle=True)
        best = np.inf
        for epoch in range(EPOCHS):
            fit_loss = train(net, batches)
            evaluate(net, batches)
            loss = evaluate(net, held)
            watched = fit_loss if saves == "by training" else loss
            if saves.startswith("by") and watched < best:
                best = watched
                torch.save(net.state_dict(), "best.pt")
            if saves == "always" or (saves == "sometimes" and epoch % 2):
                torch.save(net.state_dict(), "last.pt")
        return evaluate(copy.deepcopy(net), held)

    plain = script()
    for _ in range(2):
        with hg.watch("w"):
            assert script() == plain
        assert outcome() == (CHOSEN if saves == "by test" else REUSED)
    for command in ("report", "status", "audit", "verify"):
        guard(command)


@pytest.mark.parametrize("each_epoch", [False, True])
def test_a_checkpoint_that_validation_chose_was_not_chosen_on_the_test_set(each_epoch):
    with hg.watch("w"):
        net, batches, best = network(), loader(*rows(64, 0)), np.inf
        val_loader, test_loader = loader(*rows(40, 1)), loader(*rows(40, 2))
        for epoch in range(EPOCHS):
            train(net, batches)
            loss = evaluate(net, val_loader)
            if each_epoch or epoch == EPOCHS - 1:
                evaluate(net, test_loader)
            if loss < best:
                best = loss
                torch.save(net.state_dict(), "best.pt")
    assert outcome() == (REUSED if each_epoch else (1, set()))


def test_a_lone_validation_set_may_choose_the_checkpoint(capsys):
    def script(*, tests=False):
        net, batches, best = network(), loader(*rows(64, 0)), np.inf
        val_loader, test_loader = loader(*rows(40, 1)), loader(*rows(40, 2))
        for _ in range(EPOCHS):
            train(net, batches)
            loss = evaluate(net, val_loader)
            if loss < best:
                best = loss
                torch.save(net.state_dict(), "best.pt")
        if tests:
            evaluate(net, test_loader)

    with hg.watch("w"):
        script()
    assert outcome() == (0, {"test-set-unknown"})
    assert "only validation rows: val_loader (40 rows, at least 3 looks)" in capsys.readouterr().err
    with hg.watch("w"):
        script(tests=True)
    assert outcome() == (1, set())


def test_feature_extraction_and_a_single_batch_are_no_looks():
    with hg.watch("w"):
        net, frozen, held = network(), torch.nn.Linear(4, 7), loader(*rows(40, 1))
        evaluate(frozen, held)
        train(net, loader(*rows(64, 0)))
        net(next(iter(held))[0])
        evaluate(net, held)
    assert outcome() == (1, set())


def test_a_policy_stops_the_loop_before_it_has_a_second_score():
    with hg.watch("w", policy="once"):
        net, held = network(), loader(*rows(40, 1))
        train(net, loader(*rows(64, 0)))
        evaluate(net, held)
        train(net, loader(*rows(64, 0)))
        with pytest.raises(hg.HoldoutSpent):
            evaluate(net, held)


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_metric_after_a_networks_evaluation_of_a_split_is_the_same_look(in_batches):
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = train_test_split(*rows(200, 0), random_state=0)
        net = network()
        for _ in range(EPOCHS):
            train(net, loader(X_train, y_train))
            with torch.no_grad():
                if in_batches:
                    logits = torch.cat([net(X) for X, _ in loader(X_test, y_test)])
                else:
                    logits = net(torch.tensor(X_test))
        score = accuracy_score(y_test, logits.argmax(1))
        f1_score(y_test, logits.argmax(1))
    assert outcome() == REUSED
    assert hg.load().report().to_dict()["estimate"]["score"] == score


@pytest.mark.parametrize("use", ["print", "keep", "validation_split", "validation_data"])
def test_keras(use):
    keras = pytest.importorskip("keras")
    (X_test, y_test), validation = rows(40, 1), rows(30, 2)
    options = {
        "validation_split": {"validation_split": 0.2},
        "validation_data": {"validation_data": validation},
    }.get(use, {"validation_data": (X_test, y_test)})
    with hg.watch("w"):
        model = keras.Sequential([keras.layers.Dense(2, activation="softmax")])
        model.compile("sgd", "sparse_categorical_crossentropy")
        keep = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=use != "print")
        model.fit(*rows(64, 0), epochs=EPOCHS, callbacks=[keep], verbose=0, **options)
        model.evaluate(X_test, y_test, verbose=0)
        accuracy_score(y_test, model.predict(X_test, verbose=0).argmax(1))
    assert outcome() == {"print": REUSED, "keep": CHOSEN}.get(use, (1, set()))


@pytest.mark.parametrize("use", ["print", "keep", "validate"])
def test_lightning(use):
    lightning = pytest.importorskip("lightning")

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        test_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    with hg.watch("w"):
        keep = lightning.pytorch.callbacks.ModelCheckpoint(
            monitor=None if use == "print" else "loss"
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=EPOCHS, callbacks=[keep], **quiet)
        model = Classifier()
        trainer.fit(model, loader(*rows(64, 0)), loader(*rows(40, 2 if use == "validate" else 1)))
        trainer.test(model, loader(*rows(40, 1)), verbose=False)
    assert outcome() == {"print": REUSED, "keep": CHOSEN}.get(use, (1, set()))


class WithLoss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, x, labels):
        logits = self.net(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


@pytest.mark.parametrize("use", ["print", "keep", "validate"])
def test_hugging_faces_trainer(use):
    transformers = pytest.importorskip("transformers")

    def metrics(result):
        return {"accuracy": accuracy_score(result.label_ids, result.predictions.argmax(1))}

    data = {
        split: [{"x": x, "labels": label} for x, label in zip(*rows(40, seed), strict=True)]
        for seed, split in enumerate(["train", "validation", "test"])
    }
    with hg.watch("w"):
        settings = transformers.TrainingArguments(
            "out",
            num_train_epochs=EPOCHS,
            eval_strategy="epoch",
            save_strategy="epoch",
            load_best_model_at_end=use != "print",
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = transformers.Trainer(
            WithLoss(),
            settings,
            train_dataset=data["train"],
            eval_dataset=data["validation" if use == "validate" else "test"],
            compute_metrics=metrics,
        )
        trainer.train()
        metrics(trainer.predict(data["test"]))
    assert outcome() == {"print": REUSED, "keep": CHOSEN}.get(use, (1, set()))


@pytest.mark.parametrize("has_test_set", [False, True])
def test_the_part_that_datasets_calls_test_is_for_validation_if_the_script_says_so(has_test_set):
    transformers, datasets = pytest.importorskip("transformers"), pytest.importorskip("datasets")

    def table(count, seed):
        return datasets.Dataset.from_dict(
            dict(zip(["x", "labels"], rows(count, seed), strict=True))
        )

    with hg.watch("w"):
        parts, test_data = table(80, 0).train_test_split(seed=0), table(40, 1)
        val_data = parts["test"]
        each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch"}
        settings = transformers.TrainingArguments(
            "out", load_best_model_at_end=True, disable_tqdm=True, use_cpu=True, **each_epoch
        )
        trainer = transformers.Trainer(
            WithLoss(), settings, train_dataset=parts["train"], eval_dataset=val_data
        )
        trainer.train()
        if has_test_set:
            trainer.evaluate(test_data)
    assert outcome() == ((1, set()) if has_test_set else (0, {"test-set-unknown"}))


def test_a_whole_test_tensor_is_a_look_even_with_gradients_on():
    with hg.watch("w"):
        net, (test_x, test_y) = network(), map(torch.tensor, rows(40, 1))
        for _ in range(EPOCHS):
            train(net, loader(*rows(64, 0)))
            (net(test_x).argmax(1) == test_y).sum()
    assert outcome() == REUSED


def test_the_validation_set_of_a_script_with_a_sealed_study_makes_no_second_study():
    with hg.watch("w"):
        study = hg.seal("s", *rows(200, 0))
        X, y = (np.asarray(each) for each in study.train)
        net, val_loader = network(), loader(X[100:] * 2, y[100:])
        for _ in range(EPOCHS):
            train(net, loader(X[:100] * 2, y[:100]))
            evaluate(net, val_loader)
    assert (hg.load().name, hg.load().test.looks) == ("s", 0)
