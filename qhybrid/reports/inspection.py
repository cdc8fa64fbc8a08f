"""Analysis of a trained model's intermediate outputs, as NumPy arrays."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.circuits import CircuitFunction, Expectations
from qhybrid.data import LabeledSamples, choose_stratified_subset
from qhybrid.hardware.partition import to_numpy
from qhybrid.hardware.simulation import compute_exact_outputs
from qhybrid.models import HybridModel, find_quantum_layers
from qhybrid.models.controls import has_simulated_noise, replace_quantum_layers
from qhybrid.nn import QuantumLayer
from qhybrid.recipe import ModuleRecipe, Recipe
from qhybrid.recipe.backend import DEFAULT_BACKEND
from qhybrid.training import Run, apply_in_batches
from qhybrid.training.modes import evaluation_mode

TIMED_BATCH_SIZE = 64
_MAX_SAMPLES, _MAX_MEASURED_QUBITS = 2000, 20
_MAX_OCCLUDED_IMAGES, _MAX_OCCLUSION_MAP_SIZE = 3, 28
_CIRCUIT_SEGMENT_COUNT = 6


@dataclass(frozen=True)
class Projection:
    """The outputs of one stage of a model, projected on their first two principal components.

    Attributes:
        stage_name: The name of the stage, such as "angles".
        feature_count: The number of outputs of the stage for one sample.
        points: The projected samples, of shape (samples, 2).
        explained_variance_ratio: The fraction of the variance that the two components explain.
    """

    stage_name: str
    feature_count: int
    points: np.ndarray
    explained_variance_ratio: float


@dataclass(frozen=True)
class Inspection:
    """The analyses of a model on a subset of its test samples.

    An optional array is None if its analysis does not apply to the model.

    Attributes:
        labels: The class indices of the samples, of shape (samples,).
        inference_seconds: The time to classify all the samples.
        projections: A projection for each stage of the model.
        layer_outputs: The outputs of the circuit when truncated before its first layer and after
            each layer, of shape (layers + 1, samples, outputs).
        images: The images of `occlusion_maps`, of shape (images, channels, height, width).
        occlusion_maps: The absolute change in each output when a patch of an image is occluded,
            of shape (images, outputs, map height, map width).
        qubits: Output k is the expectation value of Z on qubit `qubits[k]`.
    """

    labels: np.ndarray
    inference_seconds: float
    projections: list[Projection]
    layer_outputs: np.ndarray | None = None
    images: np.ndarray | None = None
    occlusion_maps: np.ndarray | None = None
    qubits: tuple[int, ...] = ()


def has_known_layers(recipe: Recipe) -> bool:
    """Return whether `recipe.layers` and `recipe.qubits` describe the model's circuit."""
    return not isinstance(recipe, ModuleRecipe) and not recipe.circuit


@torch.no_grad()
def inspect_run(run: Run, test_samples: LabeledSamples) -> Inspection:
    """Analyze `run.model` by exact simulation, regardless of its backend, noise and shots."""
    indices = choose_stratified_subset(test_samples.labels, _MAX_SAMPLES, seed=0)
    with evaluation_mode(_make_exact_model(run.model)) as model:
        return _inspect_model(model, run, test_samples[indices])


def _make_exact_model(model: nn.Module) -> nn.Module:
    """Return `model` if it is exact, or else a copy without shots or simulated noise."""
    if not any(layer.shots or has_simulated_noise(layer) for layer in find_quantum_layers(model)):
        return model

    def build_exact_layer(layer: QuantumLayer) -> QuantumLayer:
        backend = DEFAULT_BACKEND if layer.backend_spec.is_device else layer.backend
        return QuantumLayer(layer.function, initial_weights=layer.weight, backend=backend)

    return replace_quantum_layers(model, build_exact_layer)


def _inspect_model(model: nn.Module, run: Run, samples: LabeledSamples) -> Inspection:
    apply_in_batches(model, samples.pixels[:TIMED_BATCH_SIZE])  # warm-up
    start_time = time.perf_counter()
    logits = apply_in_batches(model, samples.pixels, batch_size=TIMED_BATCH_SIZE)
    inference_seconds = time.perf_counter() - start_time

    stage_outputs = _compute_stage_outputs(model, samples.pixels) | {"logits": logits}
    projections = [_project_outputs(name, outputs) for name, outputs in stage_outputs.items()]
    inspection = Inspection(samples.labels.numpy(), inference_seconds, projections)
    if not isinstance(model, HybridModel) or not isinstance(layer := model.quantum, QuantumLayer):
        return inspection
    if not 0 < len(qubits := _find_measured_qubits(layer.function)) <= _MAX_MEASURED_QUBITS:
        return inspection

    layer_outputs = _compute_layer_outputs(run.record.recipe, layer, stage_outputs["angles"])
    inspection = replace(inspection, layer_outputs=layer_outputs, qubits=qubits)
    if not run.record.data.pixels.is_image:
        return inspection

    _, first_index_per_class = np.unique(inspection.labels, return_index=True)
    images = samples.pixels[first_index_per_class[:_MAX_OCCLUDED_IMAGES]]
    encoder_and_layer = nn.Sequential(model.encoder, layer)
    occlusion_maps = [_compute_occlusion_maps(encoder_and_layer, image) for image in images]
    return replace(inspection, images=to_numpy(images), occlusion_maps=np.stack(occlusion_maps))


def _compute_stage_outputs(model: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """Return `inputs` and the outputs of each stage before the logits, keyed by stage name."""
    outputs = {"input": inputs}
    if isinstance(model, HybridModel):
        outputs["angles"] = apply_in_batches(model.encoder, inputs)
        outputs["circuit outputs"] = apply_in_batches(model.quantum, outputs["angles"])
        if isinstance(model.head, nn.Sequential):
            outputs["hidden layer"] = apply_in_batches(model.head[:-1], outputs["circuit outputs"])
    return outputs


def _find_measured_qubits(function: CircuitFunction) -> tuple[int, ...]:
    """Return the qubit of each output, or () unless each output is Z on one qubit."""
    if not isinstance(function.readout, Expectations):
        return ()
    qubits = []
    for observable in function.readout.observables:
        match observable.to_sparse_list():
            case [("Z", [qubit], 1)]:
                qubits.append(qubit)
            case _:
                return ()
    return tuple(qubits)


def _project_outputs(stage_name: str, outputs: Tensor) -> Projection:
    from sklearn.decomposition import PCA  # slow to import

    if outputs.dtype == torch.float64:
        # Center before the cast to float32, in which a large offset would erase the differences.
        outputs = outputs - outputs.mean(0)
    features = outputs.flatten(1).float().numpy()
    sample_count, feature_count = features.shape
    points = np.zeros((sample_count, 2))
    if not np.ptp(features, axis=0).any():
        return Projection(stage_name, feature_count, points, 0.0)
    component_count = min(2, sample_count, feature_count)
    pca = PCA(component_count, random_state=0)
    points[:, :component_count] = pca.fit_transform(features)
    return Projection(stage_name, feature_count, points, float(pca.explained_variance_ratio_.sum()))


def _compute_layer_outputs(recipe: Recipe, layer: QuantumLayer, angles: Tensor) -> np.ndarray:
    """Return `Inspection.layer_outputs`.

    A circuit from a file or a user's module has no known layers, so it is divided into
    `_CIRCUIT_SEGMENT_COUNT` segments with equal gate counts.
    """
    function = layer.function
    embedding_gate_count, segment_count = 0, _CIRCUIT_SEGMENT_COUNT
    if has_known_layers(recipe):
        embedding_gate_count = 0 if recipe.reupload else recipe.qubits
        segment_count = recipe.layers
    gate_counts = np.linspace(embedding_gate_count, len(function.circuit), segment_count + 1)
    outputs = []
    for gate_count in gate_counts.round():
        circuit = function.circuit.copy()
        del circuit.data[int(gate_count) :]
        truncated = replace(function, circuit=circuit)
        outputs.append(compute_exact_outputs(truncated, to_numpy(layer.weight), to_numpy(angles)))
    return np.array(outputs)


def _compute_occlusion_maps(module: nn.Module, image: Tensor) -> np.ndarray:
    """Return the maps (outputs, map height, map width) of `image` (channels, height, width).

    The occluding patch is a square, a seventh of the image's longer side, of the image's median.
    """
    _, height, width = image.shape
    patch_radius = max(height, width) / 14

    def build_axis_masks(length: int) -> Tensor:
        centers = torch.linspace(0, length - 1, min(length, _MAX_OCCLUSION_MAP_SIZE))
        return (torch.arange(length) - centers[:, None]).abs() <= patch_radius

    masks = build_axis_masks(height)[:, None, :, None] & build_axis_masks(width)[None, :, None, :]
    occluded_images = torch.where(masks.flatten(0, 1)[:, None], image.median(), image)
    changes = apply_in_batches(module, occluded_images) - module(image[None])
    return to_numpy(changes.abs().T.unflatten(1, masks.shape[:2]))
