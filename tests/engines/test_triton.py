"""Tests of the Triton engine that need no GPU: interpreter, Hopper compilation and lazy import."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from reference import build_paper_circuit

from qhybrid import InputError, QuantumLayer
from qhybrid.circuits.readout import PauliTerm
from qhybrid.engines import triton_factory
from qhybrid.engines.device_shots import DeviceSampler, ShotStatistic
from qhybrid.engines.segment_sum import SegmentSum

CPU = torch.device("cpu")
requires_triton = pytest.mark.skipif(
    find_spec("triton") is None or "TRITON_INTERPRET" in os.environ,
    reason="Needs Triton's compiler.",
)

# The kernel tests run in this script's process, so that torch and Qiskit are imported once.
INTERPRETER_SCRIPT = """
import sys, pytest, torch
from qiskit.circuit.library import z_feature_map
from qhybrid import QuantumLayer

circuit = z_feature_map(2)
layer = QuantumLayer(circuit, circuit.parameters)
layer(torch.ones(2, requires_grad=True)).sum().backward()
assert layer.backend == "auto" and "triton" not in sys.modules
sys.exit(pytest.main(["-q", "-n0", "-p", "no:cacheprovider", sys.argv[1]]))
"""


@requires_triton
def test_cpu_layer_imports_no_triton_and_kernels_pass_in_the_interpreter():
    kernel_test_path = Path(__file__).with_name("test_triton_kernels.py")
    process = subprocess.run(
        [sys.executable, "-c", INTERPRETER_SCRIPT, kernel_test_path],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr


@requires_triton
def test_kernels_compile_for_hopper(monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction, mangle_type

    from qhybrid.engines.cuda import engine

    compiled_kernels = {}

    def compile_launch(kernel, *arguments, grid, warmup, **options):
        constants = {name: options.pop(name) for name in kernel.arg_names[len(arguments) :]}
        types = [*map(mangle_type, arguments), *["constexpr"] * len(constants)]
        signature = dict(zip(kernel.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled_kernels[kernel.__name__] = triton.compile(
            source, GPUTarget("cuda", 90, 32), options
        )

    monkeypatch.setattr(JITFunction, "run", compile_launch)
    monkeypatch.setattr(engine, "_get_memory_capacity", lambda device: 2**36)
    layer = QuantumLayer(*build_paper_circuit(9, 2), backend="triton")
    layer(torch.zeros(2, 9)).sum().backward()

    assert len(compiled_kernels) == 6
    for kernel in compiled_kernels.values():
        assert kernel.asm["cubin"] and "atom." not in kernel.asm["ptx"]
    # Each part of the state and of the adjoint passes through shared memory once in a pass.
    assert compiled_kernels["apply_stage"].asm["ttgir"].count("tt.gather") == 2
    assert compiled_kernels["backpropagate_stage"].asm["ttgir"].count("tt.gather") == 4
    assert "fma.rn.f32" in compiled_kernels["apply_stage"].asm["ptx"]


@requires_triton
def test_triton_backend_rejects_cpu_tensors_outside_the_interpreter():
    layer = QuantumLayer(*build_paper_circuit(2, 1), backend="triton")
    with pytest.raises(InputError, match="needs CUDA tensors, got tensors on cpu"):
        layer(torch.zeros(2))


def test_triton_backend_is_refused_without_triton(monkeypatch):
    monkeypatch.setattr(triton_factory, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs the package triton"):
        QuantumLayer(*build_paper_circuit(2, 1), backend="triton")


def test_auto_equals_numba_on_the_cpu_after_pickling():
    layer, inputs = QuantumLayer(*build_paper_circuit(3, 2)), torch.rand(4, 3)
    reference = QuantumLayer(
        *build_paper_circuit(3, 2), initial_weights=layer.weight, backend="numba"
    )
    assert torch.equal(pickle.loads(pickle.dumps(layer))(inputs), reference(inputs))


@pytest.mark.parametrize("segments", [[0, 1, 2, 3], [3, 0, 3, 1, 3, 1], [2]])
def test_segment_sum_matches_index_add(segments):
    values = torch.rand(3, len(segments))
    expected = torch.zeros(3, 4).index_add(1, torch.tensor(segments), values)
    torch.testing.assert_close(SegmentSum(np.array(segments), 4, CPU)(values), expected)


TERMS = [PauliTerm({}, 2, 1.0), PauliTerm({}, 0, 1.0), PauliTerm({}, 2, -0.5)]


@pytest.mark.parametrize(
    "statistic, exact, means, variances",
    [
        (ShotStatistic(), [0.5, 0.0, 0.5], [0.5, 0.0, 0.5], [0.25, 0.0, 0.25]),
        # Two equal bits, with the mean 0.6: output 2 is half of bit 0, and output 0 their parity.
        (ShotStatistic(TERMS, np.array([1, 3, 2])), [0.8, 0, 0, 0.2], [1, 0, 0.3], [0, 0, 0.16]),
        (ShotStatistic(TERMS), [0.6, 1.0, 0.6], [1, 0, 0.3], [0, 0, 0.8]),
    ],
    ids=["probabilities", "joint", "independent"],
)
def test_device_sampler_estimates_have_expected_mean_and_variance(
    statistic, exact, means, variances
):
    results = torch.tensor(exact).repeat(20_001, 1)
    results[0, 1] = torch.nan
    outputs, generator = torch.zeros(20_001, 3).double(), torch.Generator().manual_seed(0)
    DeviceSampler(statistic, CPU).add_estimates(outputs, results, 50, generator)
    assert outputs[0, [0, 2]].isnan().all()
    np.testing.assert_allclose(outputs[1:].mean(0), means, atol=0.004)
    np.testing.assert_allclose(50 * outputs[1:].var(0), variances, rtol=0.05, atol=1e-12)
