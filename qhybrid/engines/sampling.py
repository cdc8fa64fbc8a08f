"""The base class of engines with outputs estimated from shots and with exact gradients."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.compiler import CompiledCircuit
from qhybrid.engines.host import convert_to_tensor
from qhybrid.engines.protocol import Capabilities, Engine, EngineFactory
from qhybrid.errors import InputError


class SamplingEngine(ABC):
    """Outputs come from `estimate_outputs`, and gradients from the engine `factory(circuit)`."""

    def __init__(self, circuit: CompiledCircuit, factory: EngineFactory, shot_count: int) -> None:
        self._circuit, self._factory, self._shot_count = circuit, factory, shot_count

    @abstractmethod
    def _sample_outputs(
        self, inputs: Tensor, weights: Tensor, rng: np.random.Generator
    ) -> np.ndarray: ...

    @cached_property
    def exact_engine(self) -> Engine:
        """The engine of the same circuit without shots."""
        return self._factory(self._circuit)

    @property
    def capabilities(self) -> Capabilities:
        """The capabilities of `exact_engine`."""
        return self.exact_engine.capabilities

    def estimate_outputs(
        self, inputs: Tensor, weights: Tensor, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Like `forward`, but return the outputs (batch, outputs) as a float64 host array.

        Raises:
            InputError: `rng` is None.
        """
        if rng is None:
            raise InputError(f"Sampling {self._shot_count} shots needs a generator, got rng=None.")
        return self._sample_outputs(inputs, weights, rng)

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`. No state is saved."""
        return convert_to_tensor(self.estimate_outputs(inputs, weights, rng), inputs), None

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`. The gradients are those of `exact_engine`."""
        return self.exact_engine.vjp(inputs, weights, output_gradients)
