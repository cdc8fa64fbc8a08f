"""A simulated device as an `Engine`: the routed circuit under its calibration's noise."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.circuits import Expectations, Probabilities, Readout
from qhybrid.circuits.readout import SparseObservables
from qhybrid.compiler import CompiledCircuit, ExpressionBuilder, compile_noisy_circuit
from qhybrid.devices import Device, Packing, Router, TranspiledCircuit
from qhybrid.devices.cost import find_measured_qubits
from qhybrid.devices.idle_decay import insert_idle_decay
from qhybrid.devices.noise import get_noisy_channel, scale_gate_errors
from qhybrid.engines.density_matrix.engine import DensityMatrixEngine
from qhybrid.engines.density_matrix.sampling import NoisyRegions
from qhybrid.engines.host import convert_to_array
from qhybrid.engines.protocol import Engine
from qhybrid.engines.sampling import SamplingEngine
from qhybrid.errors import InputError


def build_device_engine(
    circuit: CompiledCircuit,
    device: Device,
    shot_count: int | None,
    noise_scale: float = 1.0,
    idle_decay: bool = False,
) -> Engine:
    """Route `circuit` once, with its weights as parameters, so that one function is differentiated.

    Args:
        circuit: From `compile_circuit`.
        device: The calibration.
        shot_count: The shots for each sample and setting, or None for their limit.
        noise_scale: Multiplies the gate error rates.
        idle_decay: Whether qubits relax while they are idle.

    Returns:
        An engine whose outputs are corrected for readout errors.

    Raises:
        InputError: `circuit` has noise of its own, or cannot be transpiled for `device`.
    """
    if circuit.source is None or circuit.has_noise:
        raise InputError(
            f"{device.name} transpiles a Qiskit circuit and adds its own noise, so it needs the "
            "unmodified result of compile_circuit, without noise channels. Remove the channels, "
            "or use the default backend."
        )
    transpiled = Router(circuit.source, device).bind(None)
    transpiled = replace(transpiled, device=scale_gate_errors(device, noise_scale))
    factory = partial(ExactDeviceEngine, transpiled=transpiled, idle_decay=idle_decay)
    if shot_count is None:
        return factory(circuit).require_memory()
    return SampledDeviceEngine(circuit, factory, shot_count, transpiled, idle_decay)


class ExactDeviceEngine:
    """The sum over the measurement settings of `transpiled`, each with its rotation noise."""

    capabilities = DensityMatrixEngine.capabilities

    def __init__(
        self, circuit: CompiledCircuit, transpiled: TranspiledCircuit, idle_decay: bool
    ) -> None:
        self._circuit, self._transpiled, self._idle_decay = circuit, transpiled, idle_decay

    def require_memory(self) -> ExactDeviceEngine:
        """Return this engine, or raise `InputError` if its density matrix does not fit."""
        _ = self._engines
        return self

    @cached_property
    def _engines(self) -> list[DensityMatrixEngine]:
        transpiled, engines = self._transpiled, []
        physical = transpiled.circuit
        if self._idle_decay:
            physical = insert_idle_decay(physical, transpiled.device)
        for setting, basis_angles in enumerate(transpiled.basis_angles):
            counts = self._circuit.input_count, self._circuit.weight_count
            builder = ExpressionBuilder(*counts, transpiled.inputs)
            for parameter, angle in zip(transpiled.basis_parameters, basis_angles, strict=True):
                builder.define_parameter(parameter, builder.add_expression(angle))
            for encoding in transpiled.encodings:
                encoding.define_angles(builder)
            channels = partial(get_noisy_channel, transpiled.device)
            compiled = compile_noisy_circuit(physical, channels, {}, builder)
            readout = self._build_readout(setting)
            compiled = replace(
                compiled, input_count=counts[0], weight_count=counts[1], readout=readout
            )
            engines.append(DensityMatrixEngine(compiled))
        return engines

    def _build_readout(self, setting: int) -> Readout:
        physical, measurement = self._transpiled.circuit, self._transpiled.measurement
        qubits = find_measured_qubits(physical)
        if isinstance(readout := self._circuit.readout, Probabilities):
            return replace(readout, qubits=tuple(qubits))
        terms: list[list[Any]] = [[] for _ in range(measurement.size)]
        for parity in measurement.parities:
            if parity.setting == setting:
                support = [qubits[bit] for bit in parity.bits]
                terms[parity.output].append(("Z" * len(support), support, parity.coefficient))
        return Expectations(SparseObservables(terms, physical.num_qubits))

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`. No state is saved."""
        first, *others = (engine.forward(inputs, weights)[0] for engine in self._engines)
        return sum(others, first), None

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`."""
        first, *others = (item.vjp(inputs, weights, output_gradients) for item in self._engines)
        return sum((pair[0] for pair in others), first[0]), sum((p[1] for p in others), first[1])


class SampledDeviceEngine(SamplingEngine):
    """Outputs from the shots and readout calibration of a simulated job, and exact gradients."""

    def __init__(
        self,
        circuit: CompiledCircuit,
        factory: Any,
        shot_count: int,
        transpiled: TranspiledCircuit,
        idle_decay: bool,
    ) -> None:
        super().__init__(circuit, factory, shot_count)
        self._transpiled, self._idle_decay = transpiled, idle_decay

    @cached_property
    def _regions(self) -> NoisyRegions:
        transpiled = self._transpiled
        packing = Packing.from_circuit(transpiled, pack=False)
        return NoisyRegions(
            transpiled.template, transpiled.device, packing, idle_decay=self._idle_decay
        )

    def _sample_outputs(
        self, inputs: Tensor, weights: Tensor, rng: np.random.Generator
    ) -> np.ndarray:
        if not np.isfinite(weight_rows := convert_to_array(weights)).all():
            raise InputError("A weight of the layer is not a finite number. Retrain the layer.")
        weight_rows = np.broadcast_to(weight_rows, (len(inputs), weight_rows.shape[-1]))
        parameters = np.hstack([convert_to_array(inputs), weight_rows])
        return self._regions.sample_outputs(self._transpiled, parameters, [self._shot_count], rng)[
            0
        ]
