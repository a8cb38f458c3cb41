"""The metrics that are plain counts equal scikit-learn's to the last bit."""

import numpy as np
import pytest
from sklearn import metrics

from tests.cases import with_confusion


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cells", [(37, 11, 6, 53), (0, 0, 7, 22), (0, 5, 9, 3), (13, 18, 0, 0)])
def test_counted_metrics_are_scikit_learns(cells):
    study, predicted = with_confusion(*cells)
    truth = np.repeat([1, 0, 1, 0], cells)
    expected = {
        name: getattr(metrics, f"{name}_score")(truth, predicted)
        for name in ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
    }
    expected["specificity"] = metrics.recall_score(truth, predicted, pos_label=0)
    assert expected.items() <= study.test.score(predicted).metrics.items()
