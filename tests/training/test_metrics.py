import pytest
import torch
from sklearn import metrics

from qhybrid.training import compute_class_scores


@pytest.mark.parametrize(
    ("seed", "class_count", "present_class_count"), [(0, 2, 2), (1, 5, 5), (2, 5, 3)]
)
def test_scores_agree_with_scikit_learn(seed, class_count, present_class_count):
    torch.manual_seed(seed)
    labels = torch.randint(present_class_count, (200,))
    logits = torch.randn(40, class_count, dtype=torch.float64).repeat(
        5, 1
    )  # Repeated rows produce ties.
    scores = compute_class_scores(logits, labels)
    predictions, probabilities = logits.argmax(1), logits.softmax(1)

    macro_options = {"labels": range(present_class_count), "average": "macro"}
    aucs = [
        metrics.roc_auc_score(labels == class_index, probabilities[:, class_index])
        for class_index in range(present_class_count)
    ]
    assert scores.auc == pytest.approx(sum(aucs) / present_class_count)
    assert scores.recall == pytest.approx(
        metrics.recall_score(labels, predictions, **macro_options)
    )
    assert scores.f1 == pytest.approx(metrics.f1_score(labels, predictions, **macro_options))
    assert scores.accuracy == metrics.accuracy_score(labels, predictions)
    confusion = metrics.confusion_matrix(labels, predictions, labels=range(class_count))
    assert list(map(list, scores.confusion)) == confusion.tolist()


def test_one_class_has_no_auc():
    scores = compute_class_scores(torch.tensor([[2.0, 0], [0, 1]]), torch.tensor([0, 0]))
    assert (scores.auc, scores.recall, scores.confusion) == (None, 0.5, ((1, 1), (0, 0)))
