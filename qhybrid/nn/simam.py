"""SimAM: attention without weights (Yang, Zhang, Li and Xie, 2021)."""

import torch
from torch import Tensor, nn


class SimAM(nn.Module):
    """Scales each pixel by its normalized squared distance from its channel's mean.

    Maps (..., height, width) to the same shape: x · sigmoid((x − μ)² / (4 (σ² + λ)) + 1/2), with
    the mean μ and the variance σ² taken over all height × width pixels, and λ = `regularizer`.
    """

    def __init__(self, regularizer: float = 1e-4) -> None:
        super().__init__()
        self.regularizer = regularizer

    def forward(self, images: Tensor) -> Tensor:
        """Return the scaled `images` (..., height, width), with the same shape."""
        squared_deviations = (images - images.mean((-2, -1), keepdim=True)).square()
        variance = squared_deviations.mean((-2, -1), keepdim=True)
        return images * torch.sigmoid(
            squared_deviations / (4 * (variance + self.regularizer)) + 0.5
        )

    def extra_repr(self) -> str:
        return f"regularizer={self.regularizer}"
