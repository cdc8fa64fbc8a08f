"""Tables of a run's saved settings and test scores."""

from collections.abc import Sequence

import numpy as np

from qhybrid.recipe import ModuleRecipe, Recipe
from qhybrid.recipe.consistency import find_ignored_settings
from qhybrid.reports.table import Table, format_percent
from qhybrid.training import RunRecord, Scores
from qhybrid.utils.statistics import compute_wilson_interval


def build_summary_table(record: RunRecord) -> Table:
    """Return the settings, sample counts and test scores of a finished run."""
    recipe, data, result = record.recipe, record.data, record.result
    assert result is not None
    scores = result.test
    lower_bound, upper_bound = compute_wilson_interval(scores.accuracy, scores.samples)
    rows = {
        "model": recipe.model,
        "data": recipe.dataset,
        "samples": f"{data.train_samples:,} training, {data.validation_samples:,} validation, "
        f"{data.test_samples:,} test",
        "settings": _format_changed_settings(recipe),
        "trained parameters": f"{record.parameters:,} ({record.quantum_parameters:,} quantum)",
        **_build_noise_row(recipe),
        "test accuracy": f"{scores.accuracy:.2%} "
        f"(95% interval {lower_bound:.2%} to {upper_bound:.2%})",
        "majority-class baseline": f"{scores.majority:.2%}",
        "balanced accuracy": f"{scores.recall:.2%}",
        "AUC": "–" if scores.auc is None else f"{scores.auc:.4f}",
        "F1": f"{scores.f1:.4f}",
        "test loss": f"{scores.loss:.4f}",
        "training": f"{result.train_seconds:,.1f} s; weights from epoch {result.best_epoch} of "
        f"{recipe.epochs}",
    }
    if not recipe.has_circuit:
        note = ""
    elif isinstance(recipe, ModuleRecipe):  # `study` does not accept a module.
        note = "One run cannot show the circuit's effect: train it with each `control` too."
    else:
        note = (
            "One run cannot show the circuit's effect: `qhybrid study` compares it with controls."
        )
    return Table("Summary", ["", "value"], list(rows.items()), note, label_column_count=2)


def _build_noise_row(recipe: Recipe) -> dict[str, str]:
    if not recipe.has_circuit:
        return {}
    default = "that of the module's layers, if any" if recipe.is_user_module else "none"
    return {"simulated noise in the scores": recipe.describe_noise() or default}


def build_class_table(scores: Scores, classes: Sequence[str]) -> Table:
    """Return the sample count, recall, precision and F1 of each class in `scores.confusion`."""
    from sklearn.metrics import precision_recall_fscore_support  # slow to import

    confusion = np.array(scores.confusion)
    true_labels, predicted_labels = confusion.nonzero()
    precision, recall, f1, _ = precision_recall_fscore_support(
        true_labels,
        predicted_labels,
        labels=range(len(classes)),
        sample_weight=confusion[true_labels, predicted_labels],
        average=None,
        zero_division=np.nan,
    )
    rows = [
        [name, f"{sample_count:,}"]
        + [format_percent(None if np.isnan(metric) else metric) for metric in metrics]
        for name, sample_count, *metrics in zip(
            classes, confusion.sum(1), recall, precision, f1, strict=True
        )
    ]
    return Table("By class", ["class", "test samples", "recall, %", "precision, %", "F1, %"], rows)


def _format_changed_settings(recipe: Recipe) -> str:
    """List the seed, and the effective settings that differ from the model's defaults."""
    defaults = type(recipe)(model=recipe.model)
    omitted_names = {"dataset", "data_dir", "seed", *find_ignored_settings(recipe)}
    if not defaults.has_circuit:
        omitted_names.add("qubits")  # It is derived from `window` even without a circuit.
    settings = {"seed": recipe.seed} | {
        name: value
        for name, value in recipe
        if name not in omitted_names and value != getattr(defaults, name)
    }
    return ", ".join(f"{name} = {value}" for name, value in settings.items())
