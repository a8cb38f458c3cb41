"""Choose a model by cross-validation, look at the test set once, and report.

    python titanic.py train.csv               the honest way; run it as often as you like
    python titanic.py train.csv --to-the-end  then reuse, the reserve and the final refit

train.csv is the training file of Kaggle's Titanic competition.
"""

import argparse

from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import holdout_guard as hg


def with_features(classifier):
    """Imputing and scaling are part of the model, so each fold learns them from its own rows."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    features = make_column_transformer(
        (numbers, ["Age", "Fare", "SibSp", "Parch", "Pclass"]),
        (OneHotEncoder(handle_unknown="ignore"), ["Sex", "Embarked"]),
    )
    return make_pipeline(features, classifier)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", help="the Titanic training file")
parser.add_argument("--to-the-end", action="store_true", help="go on after the first look")
arguments = parser.parse_args()

study = hg.seal("titanic", arguments.file, "Survived", key="PassengerId", reserve_size=0.1)
X, y = study.train

models = {
    "logistic": with_features(LogisticRegression()),
    "tree-3": with_features(DecisionTreeClassifier(max_depth=3, random_state=0)),
    "tree-8": with_features(DecisionTreeClassifier(max_depth=8, random_state=0)),
    "forest": with_features(RandomForestClassifier(max_depth=5, random_state=0)),
}
for name, model in models.items():
    with study.run(name) as run:
        accuracy = run.cross_validate(model)["accuracy"]
    print(f"{name:<10} CV accuracy {accuracy.mean:.3f} (std {accuracy.std:.3f})")

winner = models.pop(study.best().name).fit(X, y)
print(study.test.evaluate(winner, reason="final estimate"))

if arguments.to_the_end:
    rival = next(iter(models.values())).fit(X, y)
    try:
        study.test.evaluate(rival)
    except hg.HoldoutSpent as refusal:
        print(f"Refused: {refusal}")
    study.test.allow_reuse(reason="a colleague asked about another model")
    print(study.test.evaluate(rival))
    print(study.reserve.evaluate(winner, reason="one clean number before deployment"))
    deployed = study.refit(winner)
    print("Refitted on all rows. `guard report` gives the estimate that carries over.")
