"""The tables and figures of an `Inspection`, which reproduce the analyses of the Sim-HVQC paper."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from qhybrid.reports.class_labels import format_class_labels
from qhybrid.reports.inspection import TIMED_BATCH_SIZE, Inspection, has_known_layers
from qhybrid.reports.page import PageSection, Plot
from qhybrid.reports.score_figures import MAX_LABELED_CLASSES, get_class_colors
from qhybrid.reports.table import Table
from qhybrid.training import RunRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_MAX_HEATMAP_CLASSES = 50


def build_inspection_sections(
    inspection: Inspection, record: RunRecord, title_suffix: str = ""
) -> list[PageSection]:
    """Return a section for each analysis that `inspection` contains."""
    class_labels, qubits = format_class_labels(record.data.classes), inspection.qubits
    sections: list[PageSection] = [
        _build_efficiency_table(inspection, record, title_suffix),
        _plot_projections(inspection, class_labels, title_suffix),
    ]
    images, occlusion_maps = inspection.images, inspection.occlusion_maps
    if images is not None and occlusion_maps is not None:
        sections.append(_plot_occlusion_maps(images, occlusion_maps, qubits, title_suffix))
    if (outputs := inspection.layer_outputs) is not None:
        segment_name = "layer" if has_known_layers(record.recipe) else "circuit segment"
        sections += [
            _plot_qubit_response(outputs, qubits, segment_name, title_suffix),
            _plot_correlations(outputs, qubits, segment_name, title_suffix),
            _plot_final_outputs(outputs[-1], inspection.labels, class_labels, qubits, title_suffix),
        ]
    return sections


def compute_correlations(outputs: np.ndarray) -> np.ndarray:
    """Return the Pearson correlations (k, k) of `outputs` (samples, k), 0 for a constant column."""
    centered = outputs - outputs.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    normalized = centered / np.where(norms > 1e-9, norms, np.inf)
    return normalized.T @ normalized


def _build_efficiency_table(inspection: Inspection, record: RunRecord, title_suffix: str) -> Table:
    sample_count, seconds = len(inspection.labels), inspection.inference_seconds
    rows = [
        ("trained parameters", f"{record.parameters:,}"),
        ("quantum parameters", f"{record.quantum_parameters:,}"),
    ]
    if record.circuit and record.recipe.has_circuit:
        rows.append(("qubits", str(record.circuit.qubits)))
    rows += [
        ("test samples", f"{sample_count:,}"),
        ("inference time, s", f"{seconds:.4f}"),
        ("latency, ms per sample", f"{1e3 * seconds / sample_count:.4f}"),
        ("throughput, samples per second", f"{sample_count / seconds:,.0f}"),
    ]
    note = (
        f"Noiseless simulation in batches of {TIMED_BATCH_SIZE}, including preprocessing, on the "
        "machine that generated this report."
    )
    return Table(f"Efficiency{title_suffix}", ["", "value"], rows, note)


def _plot_projections(
    inspection: Inspection, class_labels: Sequence[str], title_suffix: str
) -> Plot:
    column_count = min(len(inspection.projections), 3)
    row_count = math.ceil(len(inspection.projections) / column_count)

    def draw_figure(figure: Figure) -> None:
        from matplotlib.lines import Line2D

        colors = get_class_colors(len(class_labels))
        point_colors = colors[inspection.labels]
        for index, projection in enumerate(inspection.projections, 1):
            axes = figure.add_subplot(row_count, column_count, index)
            axes.scatter(*projection.points.T, 4, point_colors, linewidths=0, rasterized=True)
            title = (
                f"{projection.stage_name} ({projection.feature_count}): "
                f"{projection.explained_variance_ratio:.1%}"
            )
            axes.set(title=title, xlabel="PC 1", ylabel="PC 2", xticks=[], yticks=[])
        if len(class_labels) <= MAX_LABELED_CLASSES:
            handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors]
            figure.legend(
                handles, class_labels, title="class", loc="outside right upper", fontsize=8
            )

    note = (
        "Test samples on the first two principal components of each stage. A title gives the "
        "stage's feature count and the fraction of its variance that the components explain."
    )
    size = 2.2 * column_count + 1, 2.2 * row_count + 0.2
    return Plot(f"PCA of each stage{title_suffix}", draw_figure, size, note)


def _plot_occlusion_maps(
    images: np.ndarray, occlusion_maps: np.ndarray, qubits: Sequence[int], title_suffix: str
) -> Plot:
    output_count = occlusion_maps.shape[1]

    def draw_figure(figure: Figure) -> None:
        grid = figure.subplots(len(images), output_count + 1, squeeze=False)
        for row, image, image_maps in zip(grid, images, occlusion_maps, strict=True):
            scaled_image = (image - image.min()) / (np.ptp(image) or 1)
            row[0].imshow(
                scaled_image.transpose(1, 2, 0) if len(image) == 3 else scaled_image[0], cmap="gray"
            )
            for axes, qubit_map in zip(row[1:], image_maps, strict=True):
                heatmap = axes.imshow(qubit_map, cmap="magma", vmin=0, vmax=occlusion_maps.max())
        for axes, title in zip(grid[0], ["image", *map("qubit {}".format, qubits)], strict=True):
            axes.set_title(title)
        for axes in grid.flat:
            axes.set_axis_off()
        figure.colorbar(heatmap, ax=grid, label="change in Z", shrink=0.8)

    note = "The absolute change in each qubit's output when the patch around a pixel is occluded."
    size = 0.8 * output_count + 1.7, 0.8 * len(images) + 0.4
    return Plot(f"Occlusion maps{title_suffix}", draw_figure, size, note)


def _plot_qubit_response(
    layer_outputs: np.ndarray, qubits: Sequence[int], segment_name: str, title_suffix: str
) -> Plot:
    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        _draw_heatmap(axes, np.abs(layer_outputs).mean(axis=1).T, "mean |Z|")
        axes.set(xlabel=f"after {segment_name}")
        _label_qubit_axis(axes.yaxis, qubits)

    note = (
        f"Each qubit's output when the circuit is truncated after a {segment_name}. Index 0 is "
        f"before the first {segment_name}."
    )
    return Plot(f"Qubit response layer by layer{title_suffix}", draw_figure, (5.5, 3), note)


def _plot_correlations(
    layer_outputs: np.ndarray, qubits: Sequence[int], segment_name: str, title_suffix: str
) -> Plot:
    def draw_figure(figure: Figure) -> None:
        matrix_axes, curve_axes = figure.subplots(1, 2)
        matrices = np.array([compute_correlations(outputs) for outputs in layer_outputs])
        _draw_heatmap(matrix_axes, matrices[-1], "correlation of final outputs", symmetric_limit=1)
        for axis in (matrix_axes.xaxis, matrix_axes.yaxis):
            _label_qubit_axis(axis, qubits)
        off_diagonal = np.abs(matrices[:, ~np.eye(matrices.shape[1], dtype=bool)])
        curve_axes.plot(off_diagonal.sum(axis=1) / max(off_diagonal.shape[1], 1), "o-")
        curve_axes.set(
            xlabel=f"after {segment_name}", ylabel="mean |correlation| of pairs", ylim=(0, None)
        )
        curve_axes.locator_params("x", integer=True)

    note = (
        "Pearson correlations of the qubits' Z outputs over the test samples. They do not measure "
        "entanglement."
    )
    return Plot(f"Correlations between qubits{title_suffix}", draw_figure, (7, 2.8), note)


def _plot_final_outputs(
    outputs: np.ndarray,
    labels: np.ndarray,
    class_labels: Sequence[str],
    qubits: Sequence[int],
    title_suffix: str,
) -> Plot:
    class_indices = np.unique(labels)[:_MAX_HEATMAP_CLASSES]

    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        means = np.array([outputs[labels == index].mean(axis=0) for index in class_indices])
        _draw_heatmap(axes, means, "mean Z", symmetric_limit=np.abs(means).max() or 1)
        axes.set_yticks(range(len(class_indices)), [class_labels[index] for index in class_indices])
        axes.set(ylabel="class")
        _label_qubit_axis(axes.xaxis, qubits)

    return Plot(
        f"Final Z outputs{title_suffix}", draw_figure, (5.5, 1.5 + 0.16 * len(class_indices))
    )


def _draw_heatmap(
    axes: Axes, values: np.ndarray, label: str, symmetric_limit: float | None = None
) -> None:
    """Draw `values` on a color scale that spans ±`symmetric_limit`, or else starts at 0."""
    if symmetric_limit:
        heatmap = axes.imshow(
            values, aspect="auto", cmap="RdBu_r", vmin=-symmetric_limit, vmax=symmetric_limit
        )
    else:
        heatmap = axes.imshow(values, aspect="auto", vmin=0)
    axes.figure.colorbar(heatmap, label=label)
    axes.locator_params(integer=True, nbins=12, min_n_ticks=1)


def _label_qubit_axis(axis: Axis, qubits: Sequence[int]) -> None:
    axis.set_ticks(range(len(qubits)), list(map(str, qubits)))
    axis.set_label_text("qubit")
