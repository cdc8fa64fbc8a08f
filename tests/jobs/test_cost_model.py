import math
import re
from functools import cache

import pytest
from cosine_workloads import build_cosine_workload
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeMiami

from qhybrid import InputError
from qhybrid.devices import Packing, Router, load_snapshot
from qhybrid.jobs import SubmissionRequest
from qhybrid.jobs.budget import Budget, allocate_time_limits
from qhybrid.jobs.cost_model import CostModel


@cache
def transpile_circuit(backend):
    return Router(build_cosine_workload().function, load_snapshot(backend), seeds=1).bind([])


@cache
def build_cost_model(backend, sets_per_sample, pack=False):
    packing = Packing.from_circuit(transpile_circuit(backend), pack)
    return CostModel(
        transpile_circuit(backend).template, load_snapshot(backend), packing, sets_per_sample
    )


@pytest.mark.parametrize(("backend_class", "delay"), [(FakeFez, 250e-6), (FakeMiami, 4000e-6)])
def test_estimate_matches_ibm_formula_including_calibration(backend_class, delay):
    backend = backend_class()
    circuit = transpile_circuit(backend.name).template
    qargs = (transpile_circuit(backend.name).qubits[0],)
    reset_seconds = backend.target["reset" if "reset" in backend.target else "measure"][
        qargs
    ].duration
    shot_seconds = delay + circuit.estimate_duration(backend.target) + reset_seconds + 7e-6
    [job] = build_cost_model(backend.name, sets_per_sample=6).plan_jobs(sample_count=50, shots=128)
    expected = 1.7 + (300 + 32) * (0.002 + 128 * shot_seconds)
    assert job.calibration_set_count == 32
    assert job.formula_seconds == pytest.approx(expected, rel=1e-3)
    assert job.estimated_seconds == math.ceil(expected)


@settings(max_examples=100)
@given(
    backend=st.sampled_from(["fake_fez", "fake_miami"]),
    sets_per_sample=st.sampled_from([1, 2, 7, 300]),
    pack=st.booleans(),
    sample_count=st.none() | st.integers(1, 60_000),
    shots=st.none() | st.integers(1, 20_000),
    seconds=st.floats(0.5, 100) | st.floats(100, 50_000),
)
def test_plan_respects_all_limits_or_error_lists_sizes_that_fit(
    backend, sets_per_sample, pack, sample_count, shots, seconds
):
    cost_model, budget = (
        build_cost_model(backend, sets_per_sample, pack),
        Budget.from_limits(seconds, None),
    )
    try:
        chosen_sample_count, shot_count = cost_model.choose_size(
            sample_count, shots, 60_000, budget
        )
    except InputError as error:
        alternatives = re.findall(r"--samples (\d+) --shots (\d+)", str(error))
        assert alternatives or "Raise --max-qpu-seconds" in str(error)
        for chosen_sample_count, shot_count in (
            map(int, alternative) for alternative in alternatives
        ):
            assert cost_model.choose_size(chosen_sample_count, shot_count, 60_000, budget) == (
                chosen_sample_count,
                shot_count,
            )
            larger_size = (
                (chosen_sample_count + 1, shot_count)
                if chosen_sample_count < (sample_count or 1)
                else (chosen_sample_count, shot_count + 1)
            )
            with pytest.raises(InputError):
                cost_model.choose_size(*larger_size, 60_000, budget)
        return
    assert (chosen_sample_count, shot_count) == (
        sample_count or chosen_sample_count,
        shots or shot_count,
    )
    jobs = cost_model.plan_jobs(chosen_sample_count, shot_count)
    assert [0, *(job.stop for job in jobs)] == [*(job.start for job in jobs), chosen_sample_count]
    limits = allocate_time_limits([job.estimated_seconds for job in jobs], budget)
    assert sum(limits) <= seconds
    for job, limit in zip(jobs, limits, strict=True):
        assert 1.25 * job.estimated_seconds + 5 <= limit <= 3 * 3600
        round_count = math.ceil((job.stop - job.start) * sets_per_sample / len(cost_model._packing))
        assert 0 < round_count * shot_count <= 10_000_000 - job.calibration_set_count * shot_count


@pytest.mark.parametrize(
    ("recommended_shots", "seconds", "shots"), [(4, 60, 4), (256, 60, 256), (256, 14, 128)]
)
def test_recommended_shots_are_halved_until_they_fit(recommended_shots, seconds, shots):
    assert build_cost_model("fake_fez", 1).choose_size(
        100, None, 100, Budget.from_limits(seconds, None), recommended_shots
    ) == (
        100,
        shots,
    )


def test_second_job_is_added_only_at_execution_limit():
    assert [
        len(build_cost_model("fake_fez", 1).plan_jobs(count, 1024)) for count in (9761, 9762)
    ] == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "aer"},
        {"shots": 0},
        {"shots": 1.5},
        {"max_qpu_seconds": 0},
        {"max_qpu_seconds": float("nan")},
        {"max_qpu_seconds": float("inf")},
        {"max_qpu_seconds": None},
        {"again": True, "retry": True},
    ],
)
def test_invalid_request_options_are_rejected(options):
    with pytest.raises(InputError):
        SubmissionRequest(**{"backend": "ibm_fez"} | options)
