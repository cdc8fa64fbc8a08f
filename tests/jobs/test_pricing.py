"""The cost model against the fake server's independent charge."""

import math
from functools import cache

import pytest
from cosine_workloads import build_cosine_workload
from fake_ibm_server import load_document
from fake_qpu import compute_charge, compute_shot_seconds
from hypothesis import example, given, settings
from hypothesis import strategies as st

from qhybrid import InputError
from qhybrid.devices import Device, Packing, Router
from qhybrid.devices.measurement import build_calibration_circuit
from qhybrid.jobs.budget import Budget, allocate_time_limits
from qhybrid.jobs.cost_model import CostModel
from qhybrid.jobs.pricing import ChargeModel

# Phoenix has no bundled snapshot: it is a Nighthawk with a repetition delay of 1 µs.
TIMINGS = {"heron": ("ibm_fez", 250), "nighthawk": ("ibm_miami", 4000), "phoenix": ("ibm_miami", 1)}


@cache
def build_circuits(timing, pack):
    """Return the arguments of `CostModel`, and the reference shot times of a job's two circuits."""
    backend, delay = TIMINGS[timing]
    documents = (
        load_document(backend, "conf") | {"default_rep_delay": delay},
        load_document(backend, "props"),
    )
    device = Device.from_ibm(backend, *documents)
    transpiled = Router(build_cosine_workload().function, device, seeds=1).bind([])
    packing = Packing.from_circuit(transpiled, pack)
    calibration = build_calibration_circuit(
        device.qubit_count, packing.get_measured_qubits(transpiled.template)
    )
    circuits = packing.build_circuit(transpiled.template), calibration
    return (transpiled.template, device, packing), [
        compute_shot_seconds(circuit, *documents) for circuit in circuits
    ]


@cache
def build_cost_model(timing, pack, sets_per_sample):
    return CostModel(*build_circuits(timing, pack)[0], sets_per_sample)


CIRCUIT_STRATEGIES = {
    "timing": st.sampled_from(list(TIMINGS)),
    "pack": st.booleans(),
    "sets_per_sample": st.sampled_from([1, 3, 196]),
}
SHOT_COUNTS = st.integers(1, 32) | st.integers(1, 4096)


@settings(max_examples=120)
@given(
    **CIRCUIT_STRATEGIES,
    sample_count=st.none() | st.integers(1, 1000),
    shots=SHOT_COUNTS,
    seconds=st.integers(10, 600),
)
@example(timing="heron", pack=False, sets_per_sample=1, sample_count=None, shots=16, seconds=20)
@example(timing="phoenix", pack=True, sets_per_sample=196, sample_count=None, shots=1, seconds=600)
@example(
    timing="phoenix", pack=False, sets_per_sample=1, sample_count=None, shots=4096, seconds=600
)
def test_no_accepted_plan_exceeds_its_time_limit(
    timing, pack, sets_per_sample, sample_count, shots, seconds
):
    cost_model, budget = (
        build_cost_model(timing, pack, sets_per_sample),
        Budget.from_limits(seconds, None),
    )
    (_, _, packing), shot_seconds = build_circuits(timing, pack)
    try:
        jobs = cost_model.plan_jobs(*cost_model.choose_size(sample_count, shots, 60_000, budget))
    except InputError:
        assert (
            1.25 * cost_model.estimate_seconds(sample_count or 1, shots)
            + 6 * len(cost_model.plan_jobs(sample_count or 1, shots))
            > seconds
        )
        return
    limits = allocate_time_limits([job.estimated_seconds for job in jobs], budget)
    assert sum(limits) <= seconds
    for job, limit in zip(jobs, limits, strict=True):
        round_count = math.ceil((job.stop - job.start) * sets_per_sample / len(packing))
        pub_sizes = zip((round_count, job.calibration_set_count), shot_seconds, strict=True)
        charge = math.ceil(compute_charge(pub_sizes, shots, shot_overhead_seconds=7e-6))
        assert charge + 5 < limit
        assert job.estimated_seconds == charge


@settings(max_examples=100)
@given(
    **CIRCUIT_STRATEGIES,
    sample_count=st.integers(1, 30) | st.integers(1, 10_000),
    shots=SHOT_COUNTS,
)
@example(timing="heron", pack=True, sets_per_sample=1, sample_count=10_000, shots=1)
@example(timing="nighthawk", pack=False, sets_per_sample=1, sample_count=1, shots=2047)
def test_estimate_is_monotonic_in_shots(timing, pack, sets_per_sample, sample_count, shots):
    cost_model = build_cost_model(timing, pack, sets_per_sample)
    job_count = len(cost_model.plan_jobs(sample_count, shots))
    for more_shots in (shots + 1, 2 * shots, 8192):
        # Each job is rounded up, so dividing several jobs differently can save under 1 s for each.
        is_divided_differently = 1 < job_count < len(cost_model.plan_jobs(sample_count, more_shots))
        tolerance = job_count - 1 if is_divided_differently else 0
        assert (
            cost_model.estimate_seconds(sample_count, shots)
            <= cost_model.estimate_seconds(sample_count, more_shots) + tolerance
        )


@pytest.mark.parametrize("shot_seconds", [12e-6, 262e-6, 4012e-6])
@pytest.mark.parametrize("layer_set_count", [1, 40, 715, 100_000])
def test_calibration_size_is_sufficient_at_low_shot_counts(shot_seconds, layer_set_count):
    model = ChargeModel(shot_seconds, shot_seconds)
    for shots in (1, 16, 1024):
        executions = shots * model.choose_calibration_count(layer_set_count, shots) // 2
        assert max(shots, 32) <= executions <= 2048
        assert layer_set_count < 100_000 or executions > 1024
