"""Classification metrics, and batched inference.

The metrics equal those of `sklearn.metrics`, whose import would slow `train` and `evaluate` by
more than 5%.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from qhybrid.utils.events import EventCallback, Progress, emit_warnings


@dataclass(frozen=True)
class Scores:
    """A model's scores on one split. Fields after `samples` are None for the validation split.

    `auc`, `recall` and `f1` are macro averages over the classes that occur in the split.

    Attributes:
        accuracy: The fraction of correct predictions.
        loss: The mean unweighted cross-entropy, in nats.
        samples: The number of samples.
        auc: The one-vs-rest area under the ROC curve, or None if only one class occurs.
        recall: The mean recall, which is the balanced accuracy.
        f1: The mean F1 score.
        majority: The accuracy of always predicting the largest class.
        confidence: The mean probability of the predicted class.
        confusion: `confusion[i][j]` counts the samples of class i that are predicted as class j.
    """

    accuracy: float
    loss: float
    samples: int
    auc: float | None = None
    recall: float | None = None
    f1: float | None = None
    majority: float | None = None
    confidence: float | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None


@dataclass(frozen=True)
class Epoch:
    """One row of a run's history.

    Attributes:
        epoch: The epoch number, from 1.
        train_loss: The mean class-weighted cross-entropy of the training batches.
        validation_loss: The mean unweighted cross-entropy of the validation split.
        validation_accuracy: The fraction of correct predictions on the validation split.
        seconds: The duration, including validation.
    """

    epoch: int
    train_loss: float
    validation_loss: float
    validation_accuracy: float
    seconds: float


def find_best_epoch(history: list[Epoch]) -> Epoch:
    """Return the epoch with the highest validation accuracy. The lowest loss breaks ties."""
    return max(history, key=lambda epoch: (epoch.validation_accuracy, -epoch.validation_loss))


def compute_scores(logits: Tensor, labels: Tensor) -> Scores:
    """Return the accuracy and loss of `logits` (n, classes) for class indices `labels` (n,)."""
    labels = labels.to(logits.device)
    correct_count = int((logits.argmax(1) == labels).sum())
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    return Scores(correct_count / len(labels), loss, len(labels))


def compute_class_scores(logits: Tensor, labels: Tensor) -> Scores:
    """Return every score of `logits` (n, classes) for class indices `labels` (n,)."""
    logits, labels, class_count = logits.cpu(), labels.cpu(), logits.shape[1]
    flat_indices = labels * class_count + logits.argmax(1)
    confusion = flat_indices.bincount(minlength=class_count**2).view(class_count, class_count)
    present_classes = labels.unique()
    correct_counts = confusion.diag()[present_classes].double()
    true_counts = confusion.sum(1)[present_classes]
    predicted_counts = confusion.sum(0)[present_classes]
    log_probabilities = logits.double().log_softmax(1)
    aucs = [
        _compute_auc(log_probabilities[:, label], labels == label)
        for label in present_classes.tolist()
    ]
    return replace(
        compute_scores(logits, labels),
        auc=sum(aucs) / len(aucs) if len(aucs) > 1 else None,
        recall=(correct_counts / true_counts).mean().item(),
        f1=(2 * correct_counts / (true_counts + predicted_counts)).mean().item(),
        majority=true_counts.max().item() / len(labels),
        confidence=log_probabilities.amax(1).exp().mean().item(),
        confusion=tuple(map(tuple, confusion.tolist())),
    )


def _compute_auc(scores: Tensor, is_positive: Tensor) -> float:
    """Return the probability that a positive ranks above a negative, counting ties as 0.5."""
    positives, negatives = scores[is_positive], scores[~is_positive].sort().values
    lower_ranks = torch.searchsorted(negatives, positives)
    upper_ranks = torch.searchsorted(negatives, positives, right=True)
    return ((lower_ranks + upper_ranks).double().mean() / (2 * len(negatives))).item()


@torch.no_grad()
def apply_in_batches(
    module: Callable[[Tensor], Tensor],
    inputs: Tensor,
    observer: EventCallback = emit_warnings,
    batch_size: int = 256,
) -> Tensor:
    """Evaluate `module` without gradients, in bounded memory.

    Args:
        module: Maps a batch of `inputs` to a tensor with the same first dimension.
        inputs: (n, ...). It is not modified.
        observer: Receives a `Progress` event after each batch.
        batch_size: The default is small enough for a noisy simulation to report progress.

    Returns:
        The concatenated outputs (n, ...).
    """
    outputs, sample_count = [], 0
    for batch in inputs.split(batch_size):
        outputs.append(module(batch.clone()))  # A user-defined module may modify its input.
        sample_count += len(batch)
        observer(Progress("Classifying", sample_count, len(inputs)))
    return torch.cat(outputs)
