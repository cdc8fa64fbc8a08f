"""Detection of a trained model that has collapsed, and of the cause."""

import math
from contextlib import ExitStack
from copy import deepcopy

import torch
from torch import Tensor, nn

from qhybrid.data import choose_stratified_subset
from qhybrid.models import Encoder, find_quantum_layers
from qhybrid.models.layers import SigmoidAngleScaling, TanhAngleScaling
from qhybrid.nn import seeded_context
from qhybrid.training.metrics import apply_in_batches
from qhybrid.training.modes import evaluation_mode
from qhybrid.training.placement import move_samples

_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 10, 512
# An activation is saturated within 0.5% of either end of its range, where its slope is below 2%
# of the maximum.
_SATURATION_MARGIN = 0.005
_ACTIVATION_RANGES = {TanhAngleScaling: (-math.pi, math.pi), SigmoidAngleScaling: (0, math.pi)}


def diagnose_collapse(
    model: nn.Module, validation_samples: Tensor, validation_labels: Tensor, learning_rate: float
) -> str | None:
    """Check whether `model` has collapsed, on a stratified subset of at most 512 samples.

    A model has collapsed if it predicts one class for nearly all samples, or if most of its
    encoder's angles are saturated and it fails to separate the classes. Saturation alone is not an
    error: training for few shots produces it. No state of `model` and no random stream changes.

    Args:
        model: Any module that maps a batch of `validation_samples` to logits (n, classes).
        validation_samples: (n, ...), on any device.
        validation_labels: (n,) class indices.
        learning_rate: The `lr` that `model` was trained with.

    Returns:
        A message that names the cause and the setting to change. None if the model has not
        collapsed, or if there are fewer than 10 samples or 2 classes to check it on.
    """
    indices = choose_stratified_subset(validation_labels.cpu(), _MAX_SAMPLE_COUNT, seed=0)
    labels = validation_labels.cpu()[indices]
    classes = labels.unique()
    if len(labels) < _MIN_SAMPLE_COUNT or len(classes) < 2:
        return None
    logits, saturated_fraction = _evaluate_model(model, validation_samples[indices])
    predictions = logits.argmax(1)
    correct_counts = labels.bincount((predictions == labels).double())
    recalls = (correct_counts / labels.bincount())[classes]
    balanced_accuracy, baseline_accuracy = recalls.mean().item(), 1 / len(classes)
    is_near_baseline = balanced_accuracy < baseline_accuracy + 0.1 * (1 - baseline_accuracy)
    top_class_fraction = predictions.bincount().max().item() / len(labels)
    low_recall_class_count = int((recalls < 0.1).sum())

    if is_near_baseline and top_class_fraction >= 0.98:
        symptom = f"it predicts one class for {top_class_fraction:.0%} of {len(labels)} samples"
    elif saturated_fraction > 0.5 and (
        is_near_baseline or 3 * low_recall_class_count >= len(classes)
    ):
        symptom = f"its balanced accuracy on {len(labels)} samples is {balanced_accuracy:.0%}"
    else:
        return None

    hint = f"Train again with lr below {learning_rate:g}, such as {learning_rate / 10:g}."
    if saturated_fraction > 0.5:
        cause = f", because {saturated_fraction:.0%} of the encoder's angles are saturated"
    elif torch.allclose(logits, logits[0], atol=1e-6):
        cause = ", because its logits do not depend on the input"
    else:
        cause, hint = "", f"Train for more epochs, or with an lr other than {learning_rate:g}."
    return f"The model has collapsed: {symptom}{cause}. {hint}"


def _evaluate_model(model: nn.Module, samples: Tensor) -> tuple[Tensor, float]:
    """Return the logits on the CPU, and the fraction of the learned angles that are saturated."""
    if any(layer.shots and layer.seed is not None for layer in find_quantum_layers(model)):
        model = deepcopy(model)  # Sampling would advance a seeded layer's generator.
    device = str(next(model.parameters(), samples).device)
    saturation_masks: list[Tensor] = []

    def record_saturation(activation: nn.Module, _: object, angles: Tensor) -> None:
        lower_bound, upper_bound = _ACTIVATION_RANGES[type(activation)]
        margin = _SATURATION_MARGIN * (upper_bound - lower_bound)
        saturation_masks.append(
            ((angles < lower_bound + margin) | (angles > upper_bound - margin)).flatten()
        )

    with ExitStack() as exit_stack, seeded_context(0, device), evaluation_mode(model):
        for module in model.modules():
            for stage in module.learned.modules() if isinstance(module, Encoder) else ():
                if type(stage) in _ACTIVATION_RANGES:
                    exit_stack.enter_context(stage.register_forward_hook(record_saturation))
        logits = apply_in_batches(model, move_samples(samples, device)).cpu()
    return logits, torch.cat(saturation_masks).float().mean().item() if saturation_masks else 0.0
