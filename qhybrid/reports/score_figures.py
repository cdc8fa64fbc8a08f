"""Figures of a run's saved scores: learning curves, the confusion matrix and ROC curves."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from qhybrid.reports.class_labels import format_class_labels
from qhybrid.reports.page import Plot
from qhybrid.training import Epoch, Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LABELED_CLASSES = 20
"""Above this class count, figures omit legends and per-entry annotations."""
_MAX_CLASS_TICKS = 50
_MIN_ZOOM_WIDTH, _MAX_ZOOM_WIDTH = 0.2, 0.5


def get_class_colors(class_count: int) -> np.ndarray:
    """Return an RGBA color for each class, of shape (class_count, 4)."""
    from matplotlib import colormaps

    if class_count > MAX_LABELED_CLASSES:
        return colormaps["turbo"](np.linspace(0, 1, class_count))
    return colormaps["tab10" if class_count <= 10 else "tab20"](range(class_count))


def plot_learning_curves(history: Sequence[Epoch], best_epoch: int, title_suffix: str = "") -> Plot:
    """Plot the losses and the validation accuracy of each epoch, and mark `best_epoch`."""

    def draw_figure(figure: Figure) -> None:
        loss_axes, accuracy_axes = figure.subplots(1, 2)
        epochs = [entry.epoch for entry in history]
        loss_axes.plot(epochs, [entry.train_loss for entry in history], ".-", label="training")
        loss_axes.plot(
            epochs, [entry.validation_loss for entry in history], ".-", label="validation"
        )
        accuracy_axes.plot(epochs, [100 * entry.validation_accuracy for entry in history], ".-C1")
        y_labels = {loss_axes: "cross-entropy", accuracy_axes: "validation accuracy, %"}
        for axes, y_label in y_labels.items():
            axes.axvline(best_epoch, color="0.6", linestyle=":", label="best epoch")
            axes.set(xlabel="epoch", ylabel=y_label)
            axes.locator_params("x", integer=True, min_n_ticks=1)
        loss_axes.legend()

    return Plot(f"Learning curves{title_suffix}", draw_figure, (7, 2.8))


def plot_confusion_matrix(scores: Scores, classes: Sequence[str], title_suffix: str = "") -> Plot:
    """Plot `scores.confusion`, with each entry colored by its percentage of the true class."""
    confusion, class_count = np.array(scores.confusion), len(classes)
    percentages = 100 * confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    class_labels, is_annotated = format_class_labels(classes), class_count <= MAX_LABELED_CLASSES

    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        heatmap = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        figure.colorbar(heatmap, label="% of the true class", shrink=0.8)
        ticks = range(0, class_count, math.ceil(class_count / _MAX_CLASS_TICKS))
        tick_labels, font_size = class_labels[:: ticks.step], 9 if is_annotated else 7
        rotation = {"rotation": 45, "ha": "right"} if max(map(len, tick_labels)) > 2 else {}
        axes.set_xticks(ticks, tick_labels, size=font_size, **rotation)
        axes.set_yticks(ticks, tick_labels, size=font_size)
        axes.set(xlabel="predicted class", ylabel="true class")
        for row, column in np.argwhere(confusion) if is_annotated else ():
            color = "white" if percentages[row, column] > 55 else "black"
            text = str(confusion[row, column])
            axes.text(column, row, text, ha="center", va="center", size=7, color=color)

    label_width = 0.06 * max(0, max(map(len, class_labels)) - 6)
    height = min(2.6 + 0.22 * class_count, 7) + label_width
    return Plot(f"Confusion matrix{title_suffix}", draw_figure, (height + 0.9, height))


def plot_roc_curves(
    logits: Tensor, labels: Tensor, classes: Sequence[str], title_suffix: str = ""
) -> Plot | str:
    """Plot the one-vs-rest ROC curves of `logits` (samples, classes) and `labels` (samples,).

    Returns:
        The plot, or an explanatory paragraph if `labels` has only one class.
    """
    from sklearn.metrics import auc, roc_curve  # slow to import

    class_indices = labels.unique().tolist()
    if len(class_indices) < 2:
        return f"The ROC curves{title_suffix} are omitted, since the test split has only one class."
    log_probabilities = logits.double().log_softmax(1).numpy()
    curves = {
        index: roc_curve(labels == index, log_probabilities[:, index])[:2]
        for index in class_indices
    }
    # A curve is closest to the top left corner at approximately its equal error rate.
    equal_error_rates = [
        np.interp(1, false_positive_rates + true_positive_rates, false_positive_rates)
        for false_positive_rates, true_positive_rates in curves.values()
    ]
    zoom_width = max(_MIN_ZOOM_WIDTH, 2 * float(np.median(equal_error_rates)))
    has_zoom = zoom_width <= _MAX_ZOOM_WIDTH

    def draw_figure(figure: Figure) -> None:
        panels = figure.subplots(1, 1 + has_zoom, squeeze=False)[0]
        colors, class_labels = get_class_colors(len(classes)), format_class_labels(classes)
        for axes in panels:
            handles = [
                axes.plot(*curve, color=colors[index], linewidth=1)[0]
                for index, curve in curves.items()
            ]
            axes.set(xlabel="false positive rate")
        panels[0].plot([0, 1], [0, 1], ":", color="0.6")
        panels[0].set(ylabel="true positive rate")
        if has_zoom:
            margin = zoom_width / 50
            panels[1].set(xlim=(-margin, zoom_width), ylim=(1 - zoom_width, 1 + margin))
        if len(curves) <= MAX_LABELED_CLASSES:
            entries = [
                f"{class_labels[index]}: {auc(*curve):.4f}" for index, curve in curves.items()
            ]
            figure.legend(
                handles, entries, title="class: AUC", loc="outside right upper", fontsize=8
            )

    note = "One-vs-rest curves on the test split."
    if has_zoom:
        note += " The right panel magnifies the top left corner."
    size = 7.5 if has_zoom else 5, 3 if len(classes) <= 12 else 4
    return Plot(f"ROC curves{title_suffix}", draw_figure, size, note)
