"""A circuit applied to sliding windows of feature maps, like a convolution kernel."""

from collections.abc import Iterable
from functools import lru_cache
from numbers import Integral

import torch
from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.nn.layer import QuantumLayer, separate_shot_streams

Size = int | tuple[int, int]


class QuantumFilter(nn.Module):
    """Maps (n, channels, height, width) to (n, channels × outputs, rows, columns).

    The same kernels are applied to every window of every channel, and each is called once per
    batch. Rows and columns are as in `Conv2d`, and the batch dimension is optional. Output channel
    `c * outputs + k` is output k of the concatenated kernels for input channel c.

    Args:
        kernels: One or more `QuantumLayer`s on any backend, whose inputs are a window's values in
            row-major order, as angles in radians. Any module that maps (..., values) to (...,
            outputs) is accepted. Layers with a duplicate `seed` get derived seeds.
        window: The window's height and width, or one integer for both.
        stride: The step between windows.
        padding: The number of zeros to add on each side of a map.

    Raises:
        InputError: If a size is invalid, or a circuit's input count differs from the window's area.
    """

    def __init__(
        self,
        kernels: nn.Module | Iterable[nn.Module],
        window: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
    ) -> None:
        super().__init__()
        is_single_kernel = isinstance(kernels, nn.Module) and not isinstance(kernels, nn.ModuleList)
        self.kernels = nn.ModuleList([kernels] if is_single_kernel else kernels)  # type: ignore[arg-type,list-item]
        self.window = _parse_pair("window", window, minimum=1)
        self.stride = _parse_pair("stride", stride, minimum=1)
        self.padding = _parse_pair("padding", padding, minimum=0)
        if not self.kernels:
            raise InputError("Expected at least one kernel, got none.")
        height, width = self.window
        for kernel in self.kernels:
            if isinstance(kernel, QuantumLayer) and len(kernel.function.inputs) != height * width:
                raise InputError(
                    f"Expected a circuit with {height * width} inputs for a {height}×{width} "
                    f"window, got one with {len(kernel.function.inputs)}."
                )
        separate_shot_streams(self.kernels)

    def forward(self, maps: Tensor) -> Tensor:
        """Return (n, channels × outputs, rows, columns) for `maps` (n, channels, height, width).

        Raises:
            InputError: If `maps` has neither 3 nor 4 dimensions, or is smaller than the window.
        """
        if maps.ndim not in (3, 4):
            raise InputError(
                f"Expected maps of shape (n, channels, height, width), got {tuple(maps.shape)}."
            )
        row_count, column_count = compute_window_grid(
            maps.shape[-2:], self.window, self.stride, self.padding
        )
        if any(self.padding):
            maps = nn.functional.pad(maps, (self.padding[1],) * 2 + (self.padding[0],) * 2)
        if maps.is_cuda:  # A repeatable gradient of `gather` would sort its indices.
            windows = _unfold_windows(maps, self.window, self.stride)
        else:  # On small maps, gathering and its gradient take a fifth of the time of `unfold`.
            indices = _compute_window_indices(
                maps.shape[-2:], self.window, self.stride, maps.device
            )
            windows = maps.flatten(-2).gather(-1, indices.expand(*maps.shape[:-2], -1))
        windows = windows.unflatten(-1, (row_count * column_count, -1))
        outputs = torch.cat(
            [kernel(windows).flatten(windows.ndim - 1) for kernel in self.kernels], -1
        )
        return outputs.transpose(-1, -2).flatten(-3, -2).unflatten(-1, (row_count, column_count))

    def extra_repr(self) -> str:
        return f"window={self.window}, stride={self.stride}, padding={self.padding}"


def compute_window_grid(
    size: Iterable[int], window: Size, stride: Size, padding: Size
) -> tuple[int, int]:
    """Return the row and column counts of the windows on a map of `size` (height, width).

    Raises:
        InputError: If a size is invalid, or `window` is larger than the padded map.
    """
    (height, width), (row_stride, column_stride) = (
        _parse_pair("window", window, 1),
        _parse_pair("stride", stride, 1),
    )
    paddings = _parse_pair("padding", padding, 0)
    padded_height, padded_width = (
        side + 2 * side_padding for side, side_padding in zip(size, paddings, strict=True)
    )
    if height > padded_height or width > padded_width:
        raise InputError(
            f"The {height}×{width} window is larger than its {padded_height}×{padded_width} map"
            f"{', padding included' if any(paddings) else ''}. Use a smaller window or more "
            "padding."
        )
    return (padded_height - height) // row_stride + 1, (padded_width - width) // column_stride + 1


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Autograd cannot use a cached inference tensor.
def _compute_window_indices(
    size: torch.Size, window: tuple[int, int], stride: tuple[int, int], device: torch.device
) -> Tensor:
    """Return the index in a flattened map of each value of each window."""
    return _unfold_windows(torch.arange(size.numel(), device=device).view(size), window, stride)


def _unfold_windows(maps: Tensor, window: tuple[int, int], stride: tuple[int, int]) -> Tensor:
    """Return (..., windows × values) for `maps` (..., height, width), both in row-major order."""
    return maps.unfold(-2, window[0], stride[0]).unfold(-2, window[1], stride[1]).flatten(-4)


def _parse_pair(name: str, value: Size, minimum: int) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(
        isinstance(element, Integral) and element >= minimum for element in pair
    ):
        raise InputError(
            f"Expected the {name} to be one or two integers of at least {minimum}, got {value!r}."
        )
    return int(pair[0]), int(pair[1])
