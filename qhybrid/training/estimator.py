"""The built-in models as a scikit-learn classifier."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from qhybrid.data import LabeledSamples
from qhybrid.data.arrays import reshape_samples
from qhybrid.errors import InputError
from qhybrid.models import HybridModel
from qhybrid.recipe import Recipe, make_recipe
from qhybrid.recipe.backend import DEFAULT_BACKEND
from qhybrid.training.diagnostics import diagnose_collapse
from qhybrid.training.metrics import apply_in_batches
from qhybrid.training.placement import move_to_cpu
from qhybrid.training.preparation import TrainingData, prepare_training, single_threaded_context

_VALIDATION_OPTIONS: dict[str, Any] = {
    "allow_nd": True,
    "dtype": [np.float64, np.float32, np.uint8],
}
# These settings select or split the data, which in scikit-learn is the caller's responsibility.
_DATA_SETTINGS = (
    *("dataset", "data_dir", "label_column", "ignore_columns", "feature_columns"),
    *("classes", "train_size", "train_share", "validation_share", "test_seed"),
)
_MAX_UNSCALED_FAN_IN = 64


def _compute_fan_in_lr_scales(model: nn.Module) -> dict[Tensor, float]:
    """Return a learning rate factor of min(1, 64 / n) for each matrix of the encoder.

    n is `in_features` of the encoder's first linear layer.

    Adam changes every weight by about `lr` per step. On correlated inputs, such as pixels, these
    updates accumulate, so a layer's output changes in proportion to `in_features`. Without scaling,
    a wide encoder saturates π·tanh within a few steps, and its gradient vanishes.
    """
    assert isinstance(model, HybridModel)
    layers = [layer for layer in model.encoder.modules() if isinstance(layer, nn.Linear)]
    return {layer.weight: min(1, _MAX_UNSCALED_FAN_IN / layers[0].in_features) for layer in layers}


class HybridClassifier(ClassifierMixin, BaseEstimator):
    """A qhybrid model as a scikit-learn classifier, for `Pipeline`, `GridSearchCV` and others.

    X is (n, features), or images (n, height, width) with an optional first or last channel axis.
    The model standardizes X, trains on all of it, and uses the weights of the last epoch. Arguments
    that are not listed below are the settings of `qhybrid train`; None selects the model's default.

    Args:
        lr: Adam's learning rate. An encoder with n > 64 inputs uses lr · 64 / n for its matrices.
        image_shape: Reshape each row of X to this shape: (height, width), with optional channels.
        settings: Any other keys of a recipe, such as `{"schedule": "cosine"}`.
        random_state: Seeds the initial weights and the batch order.

    Attributes:
        model_: The fitted torch module, in float64.
        classes_: The sorted class labels.
        loss_curve_: The training loss of each epoch.
        recipe_: The validated settings.
    """

    def __init__(
        self,
        model: str = "sim-hvqc",
        *,
        qubits: int | None = None,
        layers: int | None = None,
        ansatz: str | None = None,
        encoder: str | None = None,
        circuit: str | None = None,
        control: str | None = None,
        backend: str = DEFAULT_BACKEND,
        epochs: int = 25,
        batch_size: int = 32,
        lr: float = 0.003,
        image_shape: tuple[int, ...] | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.qubits = qubits
        self.layers = layers
        self.ansatz = ansatz
        self.encoder = encoder
        self.circuit = circuit
        self.control = control
        self.backend = backend
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.image_shape = image_shape
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new model on samples `X` (n, ...) and labels `y` (n,).

        Returns:
            This estimator. A `ConvergenceWarning` is issued if the model has collapsed.

        Raises:
            InputError: A setting is invalid or does not apply, or `y` has only one class.
        """
        recipe = self._build_recipe()
        rows, targets = validate_data(self, X, y, **_VALIDATION_OPTIONS)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise InputError("Expected at least two classes, got 1 class.")
        samples = LabeledSamples(
            self._convert_samples(rows, recipe.image_size), torch.from_numpy(labels).long()
        )
        # The last epoch is selected, so one validation sample suffices.
        data = TrainingData.from_samples(samples, samples[:1], len(classes))
        if not data.statistics.is_image:
            recipe.require_defaults(["image_size"], "to rows of features without image_shape")
        with single_threaded_context():  # Joblib's threads would share torch's generator.
            model, trainer, _ = prepare_training(
                recipe.architecture_config,
                recipe.training_config,
                data,
                compute_lr_scales=_compute_fan_in_lr_scales,
            )
            self.loss_curve_ = [trainer.run_epoch().train_loss for _ in range(recipe.epochs)]
            collapse_message = diagnose_collapse(model, samples.pixels, samples.labels, recipe.lr)
        if collapse_message:
            warnings.warn(collapse_message, ConvergenceWarning, stacklevel=2)
        # In float32, a sample's probabilities would depend slightly on the rest of its batch.
        self.model_, self.classes_, self.recipe_ = (
            move_to_cpu(model).double().eval(),
            classes,
            recipe,
        )
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probabilities (n, classes) for `X` (n, ...), in the order of `classes_`.

        Raises:
            NotFittedError: `fit` has not been called.
        """
        check_is_fitted(self, "model_")
        rows = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        samples = self._convert_samples(rows, self.recipe_.image_size)
        return apply_in_batches(self.model_, samples).softmax(1).numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable label (n,) for each sample of `X` (n, ...).

        Raises:
            NotFittedError: `fit` has not been called.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _build_recipe(self) -> Recipe:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        arguments = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name in Recipe.model_fields and value is not None
        }
        if not isinstance(self.settings, Mapping | None):
            raise InputError(f"Invalid settings: expected a dict or None; got {self.settings!r}.")
        recipe = make_recipe({"seed": seed, "keep": "last", **arguments, **(self.settings or {})})
        if recipe.keep != "last":
            raise InputError(
                f"keep = {recipe.keep} does not apply to HybridClassifier, which holds out no "
                "validation samples and uses the last epoch. Omit it."
            )
        recipe.require_defaults(_DATA_SETTINGS, "to HybridClassifier")
        recipe.require_consistent()
        return recipe

    def _convert_samples(self, rows: np.ndarray, image_size: int | None) -> torch.Tensor:
        rows = np.array(rows, order="C")  # `torch.from_numpy` requires a writable array.
        if self.image_shape is not None:
            if rows[0].size != np.prod(self.image_shape):
                raise InputError(
                    f"Rows of {rows[0].size} values are not images of {self.image_shape}."
                )
            rows = rows.reshape(len(rows), *self.image_shape)
        return torch.from_numpy(rows if rows.ndim == 2 else reshape_samples(rows, "X", image_size))
