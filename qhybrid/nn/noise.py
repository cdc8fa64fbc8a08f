"""A differentiable model of a device's noise, applied after an exact layer in training."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.circuits import CircuitFunction, Expectations
from qhybrid.errors import InputError
from qhybrid.nn.layer import QuantumLayer

# The standard deviation is the square root of the variance, whose gradient is infinite at zero.
_MIN_VARIANCE = 1e-3


class DeviceNoise(nn.Module):
    """In training mode, adds a device's damping and shot noise to a layer's exact outputs.

    Each row is assigned a random region of the device. Its output z is damped to y = signal · z,
    plus normal noise of variance (1 / contrast² − y²) / shots, which is that of a mean of ±1 after
    readout correction. In evaluation mode, the module is the identity.

    In a Pauli sum, the identity term is exact and gets neither damping nor noise. The other terms
    are modeled as uncorrelated, each with the same magnitude of expectation value, since the sum
    alone does not determine them. That is exact for one term, and on average over random states.

    Args:
        layer: A `QuantumLayer` of expectation values, or its `function`. It is not stored.
        target: A device such as "fake_fez", or None for shot noise alone. The bundled calibration
            snapshot is used, so that training needs no account and is reproducible.
        shots: The shot count per sample, or None for damping alone.
        noise_scale: Multiplies the gate error rates of `target`.

    Raises:
        InputError: If `layer` outputs probabilities, `shots` is below 1, `target` is unknown, or
            `noise_scale` is invalid or is set without `target`.
    """

    signal: Tensor
    variance: Tensor
    scales: Tensor | None

    def __init__(
        self,
        layer: QuantumLayer | CircuitFunction,
        target: str | None = None,
        shots: int | None = None,
        noise_scale: float = 1.0,
    ) -> None:
        super().__init__()
        function = layer.function if isinstance(layer, QuantumLayer) else layer
        self.target, self.shots = target, shots
        if not isinstance(function.readout, Expectations):
            raise InputError("Training for a device needs expectation values, not probabilities.")
        if shots is not None and shots < 1:
            raise InputError(f"Expected at least one shot, got {shots}.")
        if target is None and noise_scale != 1:
            raise InputError(f"noise_scale={noise_scale} needs a target such as fake_fez.")
        signal = contrast = np.ones((1, function.readout.size))
        if target is not None:
            from qhybrid.devices import Packing, Router, estimate_damping, load_snapshot

            # Generic weights, which are not special angles, transpile to the same gates.
            weights = np.random.default_rng(0).uniform(0.2, 1.2, len(function.weights))
            transpiled = Router(function, load_snapshot(target)).bind(weights)
            signal, contrast = estimate_damping(
                transpiled, Packing.from_circuit(transpiled), noise_scale
            )
        for name, values in (("signal", signal), ("variance", (1 / contrast) ** 2)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        scales = _compute_scales(function.readout)
        is_unscaled = (scales.T == (0, 1, 1)).all()
        self.register_buffer(
            "scales",
            None if is_unscaled else torch.tensor(scales, dtype=torch.float32),
            persistent=False,
        )

    def forward(self, outputs: Tensor) -> Tensor:
        """Return `outputs` (..., outputs) with damping and noise, in the same shape."""
        if not self.training:
            return outputs
        region_indices = torch.randint(len(self.signal), outputs.shape[:-1], device=outputs.device)
        signal = self.signal[region_indices].to(outputs.dtype)
        if self.scales is None:
            damped_outputs = outputs * signal
            return (
                damped_outputs
                if self.shots is None
                else damped_outputs + self._sample_noise(damped_outputs, region_indices)
            )
        offset, l1_norm, l2_norm = self.scales.to(outputs.dtype)
        damped_outputs = (outputs - offset) * signal
        if self.shots is None:
            return offset + damped_outputs
        return (
            offset
            + damped_outputs
            + l2_norm * self._sample_noise(damped_outputs / l1_norm, region_indices)
        )

    def _sample_noise(self, means: Tensor, region_indices: Tensor) -> Tensor:
        """Return the shot noise of Pauli strings whose expectation values are `means`."""
        assert self.shots is not None
        variance = (self.variance[region_indices].to(means.dtype) - means.square()).clamp(
            _MIN_VARIANCE
        )
        return torch.randn_like(means) * (variance / self.shots).sqrt()

    def extra_repr(self) -> str:
        return f"target={self.target!r}, shots={self.shots}"


def _compute_scales(readout: Expectations) -> np.ndarray:
    """Return (3, outputs): the identity's coefficient, and the 1-norm and 2-norm of the others.

    A 1-norm of 0 is replaced by 1, so that it can be a divisor.
    """
    coefficients: dict[tuple[int, frozenset], float] = defaultdict(float)
    for term in readout.terms:
        coefficients[term.output, frozenset(term.paulis.items())] += term.coefficient
    offsets, l1_norms, squared_norms = np.zeros((3, readout.size))
    for (output, paulis), coefficient in coefficients.items():
        if paulis:
            l1_norms[output] += abs(coefficient)
            squared_norms[output] += coefficient**2
        else:
            offsets[output] = coefficient
    return np.stack([offsets, np.where(l1_norms > 0, l1_norms, 1), np.sqrt(squared_norms)])
