"""The assumptions that `numba_adapter` makes about numba's private API."""

import re
from pathlib import Path

import numba
import numba.core.caching
import numpy as np
import pytest

import qhybrid
from qhybrid.engines.cpu.kernels import numba_adapter, threads
from qhybrid.engines.cpu.kernels.numba_adapter import (
    atomic_fetch_add,
    compile_entry_point,
    compile_internal,
    create_launcher,
    trailing_zeros,
)


@pytest.fixture(autouse=True)
def read_only_cache(monkeypatch):
    """No cache directory is writable, which must not prevent compilation."""

    def raise_permission_error(self):
        raise PermissionError

    monkeypatch.setattr(
        numba.core.caching._CacheLocator, "ensure_cache_path", raise_permission_error
    )


def test_launcher_runs_worker_once_on_each_thread():
    @compile_internal
    def run_worker(counters, results):
        index = atomic_fetch_add(counters, 0)
        results[index] = trailing_zeros(8 << index)

    launch = create_launcher(run_worker)

    @compile_entry_point
    def run_workers(openmp_address, thread_count, arguments):
        launch(openmp_address, thread_count, arguments)

    for openmp_address in {0, threads._find_openmp_address()}:
        counters, results = np.zeros(1, np.int64), np.zeros(3, np.int64)
        run_workers(openmp_address, 2, (counters, results))
        assert results.tolist() == ([3, 4, 0] if openmp_address else [3, 0, 0])


def test_reference_counting_is_disabled():
    @compile_entry_point
    def allocate_array(size):
        return np.empty(size).size

    with pytest.raises(numba.TypingError, match="Only accept returning of array passed"):
        allocate_array(1)


def test_only_the_adapter_uses_private_numba_names():
    pattern = re.compile(r"numba\.(core|cpython)|\b_nrt\b|make_array|\.overloads")
    files = Path(qhybrid.__file__).parent.rglob("*.py")
    matches = [path for path in files if pattern.search(path.read_text("utf-8"))]
    assert matches == [Path(numba_adapter.__file__)]
