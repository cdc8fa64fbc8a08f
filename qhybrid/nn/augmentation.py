"""Batched data augmentation."""

import torch
from torch import Tensor, nn


class RandomAugmentation(nn.Module):
    """Randomly translates, rotates and scales each image in training mode.

    Each transform parameter is sampled uniformly from [-maximum, maximum], with torch's generator
    for the images' device. Coordinates outside the image are clamped to its border. Without
    rotation or zoom, shifts are rounded to integers, which avoids blurring. In evaluation mode, the
    module is the identity.

    Args:
        shift: The maximum translation along each axis, in pixels.
        rotate: The maximum rotation, in degrees.
        zoom: The maximum relative change in scale, drawn independently for height and width.
        flip: Whether to mirror each image horizontally with probability 0.5.
    """

    def __init__(
        self, shift: float = 0, rotate: float = 0, zoom: float = 0, flip: bool = False
    ) -> None:
        super().__init__()
        self.shift, self.rotate, self.zoom, self.flip = shift, rotate, zoom, flip

    def forward(self, images: Tensor) -> Tensor:
        """Return augmented `images` (n, channels, height, width), with the same shape."""
        if not self.training:
            return images
        images = images if images.is_floating_point() else images.float()
        image_count, _, height, width = images.shape
        device = images.device
        uniform_samples = 2 * torch.rand(image_count, 5, 1, device=device) - 1
        rotation, zoom, shift = uniform_samples.split([1, 2, 2], dim=1)
        angle = torch.deg2rad(self.rotate * rotation)
        rotation_matrices = torch.cat(
            [angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1
        ).view(-1, 2, 2)
        affine_matrices = torch.cat(
            [rotation_matrices / (1 + self.zoom * zoom), self.shift * shift], 2
        )
        if self.flip:
            is_flipped = torch.rand(image_count, 1, device=device) < 0.5
            affine_matrices[:, 0] *= torch.where(is_flipped, -1, 1)

        # Map each output pixel to its source, normalized to [−1, 1] for `grid_sample`.
        # `torch.tensor` would copy from the host, which a CUDA graph cannot capture.
        half_size = torch.stack(
            [uniform_samples.new_full((), side / 2) for side in (width, height)]
        )
        x_coordinates, y_coordinates = (
            torch.arange(width, device=device) + 0.5 - half_size[0],
            torch.arange(height, device=device) + 0.5 - half_size[1],
        )
        coordinates = torch.stack(
            [
                *torch.meshgrid(x_coordinates, y_coordinates, indexing="xy"),
                torch.ones(height, width, device=device),
            ]
        )
        source_coordinates = (affine_matrices / half_size[:, None]).to(
            images
        ) @ coordinates.flatten(1).to(images)
        grid = source_coordinates.view(image_count, 2, height, width).permute(0, 2, 3, 1)
        interpolation_mode = "bilinear" if self.rotate or self.zoom else "nearest"
        return nn.functional.grid_sample(
            images, grid, interpolation_mode, "border", align_corners=False
        )

    def extra_repr(self) -> str:
        return f"shift={self.shift}, rotate={self.rotate}, zoom={self.zoom}, flip={self.flip}"
