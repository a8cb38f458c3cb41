"""Networks of PyTorch, Keras, Lightning and transformers, passed to `evaluate` as they are."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import holdout_guard as hg
from tests.cases import findings, people, quietly, seal

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def sealed_rows(study):
    X = study.test.features()
    return torch.tensor(X.to_numpy(), dtype=torch.float32), people().y[X.index]


def linear(slope=1.0, bias=0.0):
    layer = nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[slope, slope, 0.0]]), torch.tensor([bias])
    return layer


class Then(nn.Module):
    """A linear layer, followed by any function."""

    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer(x))


@pytest.mark.parametrize(
    ("function", "to_probability"),
    [
        (lambda z: z, expit),
        (lambda z: z.squeeze(1) / 0.9, expit),
        (torch.sigmoid, lambda p: p),
        (lambda z: z.sigmoid_().flatten(), lambda p: p),
    ],
)
@pytest.mark.parametrize("as_function", [False, True])
def test_the_last_operation_tells_logits_even_between_0_and_1(
    function, to_probability, as_function
):
    study, net = seal(metric="log_loss"), Then(linear(0.05, 0.5), function)
    X, y = sealed_rows(study)
    outputs = net(X).detach().numpy().ravel().astype(float)
    assert 0 < outputs.min() < outputs.max() < 1
    model = (lambda _: net(X)) if as_function else net
    assert study.test.evaluate(model).score == pytest.approx(log_loss(y, to_probability(outputs)))


def test_outputs_of_unknown_kind_are_asked_about():
    study, net = seal(metric="log_loss"), Then(linear(0.05, 0.5), torch.tanh)
    with pytest.raises(hg.BadInput, match=r'outputs="logits".*No look was spent'):
        study.test.evaluate(net)
    X, y = sealed_rows(study)
    expected = log_loss(y, net(X).detach().numpy().ravel())
    assert study.test.evaluate(net, outputs="probabilities").score == pytest.approx(expected, 1e-5)


def test_the_report_does_not_advise_refitting_a_network():
    study = seal()
    study.test.evaluate(linear())
    assert study.report().to_dict()["next_step"] == "Quote the estimate with its stamp."


def test_score_takes_logits(either_backend):
    study = seal(metric="log_loss")
    X = study.test.features()
    logits = np.column_stack([-X.a, X.b])
    y = people().set_index("a").y[X.a]
    result = study.test.score(logits=torch.tensor(logits))
    assert result.score == pytest.approx(log_loss(y, softmax(logits, axis=1)), abs=1e-3)
    assert study.test.score(logits=X.a + X.b).replay
    assert study.test.score(proba=expit(X.a + X.b)).replay


def test_a_data_set_is_read_a_batch_at_a_time():
    study, read, most_ahead = seal(), [], []
    X, y = sealed_rows(study)

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            read.append(row)
            return X[row], -1

    net = Then(linear(), lambda z: most_ahead.append(len(read)) or z)
    lazy = torch.utils.data.Subset(Rows(), range(len(X)))
    result = study.test.evaluate(net, transform=lambda _: lazy)
    assert result.score == pytest.approx(((X[:, 0] + X[:, 1] > 0).numpy() == y).mean())
    assert most_ahead == [32, 64, 96, 100]


def test_the_same_weights_replay_despite_noise_and_other_outputs_do_not(either_backend):
    torch.manual_seed(0)
    study, net = seal(), Then(linear(), lambda z: z * (1 + 0.02 * torch.randn_like(z)))
    first, again = study.test.evaluate(net), study.test.evaluate(copy.deepcopy(net))
    assert (again.replay, again.metrics, study.test.looks) == (True, first.metrics, 1)
    net.function = lambda z: z * -1
    with pytest.raises(hg.HoldoutSpent):
        study.test.evaluate(net)


@pytest.mark.parametrize("order", [(-2.0, 2.0, -0.4), (-0.4, 2.0, -2.0, -0.4)])
def test_the_best_of_several_checkpoints_is_chosen_on_test(order):
    study = seal(max_looks=3)
    with quietly(), study.run("net"):
        for bias in order:
            study.test.evaluate(linear(bias=bias))
    assert study.test.looks == 3
    assert "chosen-on-test" in findings(study)


def test_a_checkpoint_that_validation_chose_is_not_chosen_on_test():
    study, checkpoints = seal(max_looks=3, validation_size=0.2), (-2.0, -0.4, 2.0)
    with study.run("net") as run:
        scores = [run.validate(linear(bias=bias))["accuracy"] for bias in checkpoints]
    study.run("other").validate(linear(slope=-1.0))
    with quietly():
        results = [study.test.evaluate(linear(bias=bias)) for bias in checkpoints]
    estimate = study._backend.summary().estimate
    assert (estimate.score, estimate.scores.cv.cv_score) == (results[1].score, max(scores))
    assert "chosen-on-test" not in findings(study)


@pytest.mark.parametrize("activation", [None, "sigmoid", "tanh"])
def test_a_keras_model_says_what_it_gives(activation):
    keras, study = pytest.importorskip("keras"), seal(metric="log_loss")
    inputs = keras.Input((3,))
    model = keras.Model(inputs, keras.layers.Dense(1, activation)(inputs))
    model.set_weights([np.array([[0.05], [0.05], [0]]), np.array([0.5])])
    if activation == "tanh":
        with pytest.raises(hg.BadInput, match="logits or probabilities"):
            study.test.evaluate(model)
        return
    X, y = sealed_rows(study)
    expected = log_loss(y, expit(0.05 * (X[:, 0] + X[:, 1]).numpy() + 0.5))
    assert study.test.evaluate(model).score == pytest.approx(expected, 1e-5)


def test_a_lightning_module_without_forward_uses_its_predict_step():
    lightning, study = pytest.importorskip("lightning"), seal()

    class Module(lightning.LightningModule):
        def __init__(self, slope):
            super().__init__()
            self.save_hyperparameters()
            self.layer = linear(slope)

        def predict_step(self, batch, batch_index):
            return self.layer(batch)

    X, y = sealed_rows(study)
    expected = ((X[:, 0] + X[:, 1] > 0).numpy() == y).mean()
    assert study.test.evaluate(Module(2.0)).score == pytest.approx(expected)
    assert study.runs[0].params == {"slope": 2.0}


def test_a_trainer_its_model_and_its_pipeline_are_one_look(project):
    transformers, datasets = pytest.importorskip("transformers"), pytest.importorskip("datasets")
    words, random = ["good", "bad", "plot", "cast", "very"], np.random.default_rng(0)
    texts = list({" ".join(random.choice(words, random.integers(3, 9))): 0 for _ in range(200)})
    frame = pd.DataFrame({"text": texts, "y": ["pos" if "good" in t else "neg" for t in texts]})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    (project / "vocab.txt").write_text("\n".join(vocabulary))
    tokenizer = transformers.BertTokenizer.from_pretrained(project)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=10,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        initializer_range=1.0,
        id2label={0: "POS", 1: "NEG"},  # Neither sorted nor in the study's letter case
    )
    model = transformers.BertForSequenceClassification(config).eval()
    arguments = transformers.TrainingArguments("out", report_to=[], use_cpu=True)
    trainer = transformers.Trainer(model, arguments, processing_class=tokenizer)
    study = hg.seal("texts", frame, "y", metric="log_loss")

    def tokenised(X):
        return datasets.Dataset.from_dict(dict(tokenizer(list(X.text)), text=list(X.text)))

    with pytest.raises(hg.BadInput, match="tokenised"):
        study.test.evaluate(trainer)
    X = study.test.features()
    logits = model(**tokenizer(list(X.text), padding=True, return_tensors="pt")).logits
    expected = log_loss(frame.y[X.index] == "pos", logits.softmax(1)[:, 0].detach().numpy())
    assert study.test.evaluate(trainer, transform=tokenised).score == pytest.approx(expected, 1e-4)
    assert study.test.evaluate(model, transform=tokenised).replay
    pipeline = transformers.pipeline("text-classification", model.train(), tokenizer=tokenizer)
    assert study.test.evaluate(pipeline).replay


def test_a_class_label_that_is_numbered_unlike_the_model_is_never_scored_by_position(project):
    transformers, datasets = pytest.importorskip("transformers"), pytest.importorskip("datasets")
    words, random = ["good", "bad", "plot", "cast", "very"], np.random.default_rng(0)
    texts = list({" ".join(random.choice(words, random.integers(3, 9))): 0 for _ in range(200)})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    (project / "vocab.txt").write_text("\n".join(vocabulary))
    tokenizer = transformers.BertTokenizer.from_pretrained(project)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=10, initializer_range=1.0, id2label={0: "B", 1: "C", 2: "A"}, **sizes
    )
    model = transformers.BertForSequenceClassification(config).eval()
    labels = random.integers(0, 3, len(texts))
    data = datasets.Dataset.from_dict({"text": texts, "label": labels})
    data = data.cast_column("label", datasets.ClassLabel(names=["a", "b", "c"]))
    study = hg.seal("texts", data, metric="log_loss", validation_size=0.2)

    def tokenised(X):
        return X.map(lambda row: tokenizer(row["text"]))

    for call in (study.test.evaluate, study.run().validate):
        with pytest.raises(hg.BadInput, match=r"logits\[:, \[2, 0, 1\]\]"):
            call(model, transform=tokenised)
    assert study.test.looks == 0

    sealed = list(study.test.features()["text"])
    y = labels[[texts.index(text) for text in sealed]]
    logits = model(**tokenizer(sealed, padding=True, return_tensors="pt")).logits.detach().numpy()
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
    expected = log_loss(y, softmax(logits[:, [2, 0, 1]], axis=1))
    assert study.test.evaluate(pipeline).score == pytest.approx(expected, 1e-4)
    assert study.test.score(logits=logits[:, [2, 0, 1]]).replay

    model.config.id2label = dict(enumerate("abc"))
    study.test.allow_reuse(reason="The model was trained on the data's numbers.")
    with quietly():
        result = study.test.evaluate(model, transform=tokenised)
    assert result.score == pytest.approx(log_loss(y, softmax(logits, axis=1)), 1e-4)


def test_a_transform_that_returns_a_data_loader_is_told_to_return_its_data_set():
    with pytest.raises(hg.BadInput, match=r"DataLoader.*\.dataset"):
        seal().test.evaluate(
            linear(), transform=lambda X: torch.utils.data.DataLoader(X.to_numpy(), shuffle=True)
        )
