"""The interface between the quantum layer and an engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from qhybrid.compiler import CompiledCircuit
from qhybrid.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Capabilities:
    """The features that an engine supports.

    Attributes:
        amplitude_encoding: It prepares a circuit's `loads`.
        noise_channels: It applies a circuit's channels and readout errors.
        vectorized_samples: A small batch costs about as much as one sample, so that a Jacobian is
            faster from copies of each sample than from one `vjp` call for each output.
        asynchronous_cuda: It only enqueues work for CUDA tensors, so reading the results
            forces a host synchronization.
    """

    amplitude_encoding: bool = False
    noise_channels: bool = False
    vectorized_samples: bool = False
    asynchronous_cuda: bool = False

    def require_support(self, circuit: CompiledCircuit, engine_name: str) -> None:
        """Reject a circuit that requires a missing capability.

        Raises:
            InputError: `circuit` has amplitude encoding or noise, and the engine lacks it.
        """
        if circuit.loads and not self.amplitude_encoding:
            raise InputError(
                f"The {engine_name} engine does not support amplitude encoding. Encode the inputs "
                "as rotation angles, or use the backend numba."
            )
        if not self.noise_channels and circuit.has_noise:
            raise InputError(
                f"The {engine_name} engine cannot apply this circuit's noise channels or readout "
                "errors. Use QuantumLayer, which selects the density matrix for it."
            )


class Engine(Protocol):
    """One compiled circuit, prepared for execution. Its methods may be called concurrently.

    The tensors of a call share one device and one dtype, float32 or float64, and results have the
    same. They may have any strides, and results are not part of an autograd graph. The caller
    validates shapes, and never passes an empty batch. An engine raises `InputError` before it
    allocates more memory than its device has.
    """

    @property
    def capabilities(self) -> Capabilities:
        """The features that this engine supports."""

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """Compute the outputs.

        Args:
            inputs: (batch, inputs).
            weights: (weights,) shared by all samples, or (batch, weights).
            save_state: Whether a `vjp` call with the same `inputs` and `weights` will follow.
            rng: Draws the shots. An exact engine ignores it.

        Returns:
            The outputs (batch, outputs), and None or an opaque state that makes `vjp` faster.
        """

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Compute the vector-Jacobian product.

        Args:
            inputs: (batch, inputs).
            weights: (weights,) shared by all samples, or (batch, weights).
            output_gradients: A loss's gradient with respect to the outputs: (batch, outputs).
            state: From `forward`, or None to recompute it. It is not modified.
            rng: Draws the shots. An exact engine ignores it.

        Returns:
            The loss's gradients, with the shapes of `inputs` and of `weights`.
        """


type EngineFactory = Callable[[CompiledCircuit], Engine]
"""Usually an engine's class. It raises `InputError` for a circuit that the engine cannot run."""
