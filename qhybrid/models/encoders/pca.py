"""An encoder without trainable weights: a projection onto principal components."""

import math

import torch
from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.models.hybrid import Encoder
from qhybrid.models.preprocessing import InputStatistics, build_standard_preprocessing
from qhybrid.recipe import ModelConfig


class PrincipalComponents(nn.Module):
    """A PCA projection, scaled so that the first component has standard deviation 1."""

    mean: Tensor
    axes: Tensor

    def __init__(self, feature_count: int, component_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("axes", torch.zeros(feature_count, component_count))

    def fit(self, features: Tensor) -> None:
        """Fit to `features` (n, feature_count), unless already fitted: weights depend on the axes.

        Raises:
            InputError: There are fewer samples or features than components.
        """
        if self.axes.any():
            return
        from sklearn.decomposition import PCA  # slow to import

        if (component_count := self.axes.shape[1]) > min(features.shape):
            raise InputError(
                f"Cannot compute {component_count} principal components from {len(features):,} "
                f"training samples of {features.shape[1]:,} values. "
                "Use fewer --features or --qubits."
            )
        pca = PCA(component_count, random_state=0).fit(features.cpu().numpy())
        self.mean.copy_(torch.from_numpy(pca.mean_))
        first_component_std = math.sqrt(pca.explained_variance_[0]) or 1
        self.axes.copy_(torch.from_numpy(pca.components_.T / first_component_std))

    def forward(self, features: Tensor) -> Tensor:
        """Project `features` (n, feature_count) to (n, component_count)."""
        return (features - self.mean) @ self.axes


def build_pca_encoder(
    config: ModelConfig, statistics: InputStatistics, angle_count: int
) -> Encoder:
    """Return an unfitted encoder from raw samples to their first `angle_count` components."""
    preprocessing = build_standard_preprocessing(statistics, config.simam).append(nn.Flatten())
    projection = PrincipalComponents(math.prod(statistics.shape), angle_count)
    return Encoder(preprocessing.append(projection), nn.Identity())
