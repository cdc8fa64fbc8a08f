"""Running one kernel on several threads, which take chunks of the work from a shared counter.

Where torch uses GNU OpenMP, the kernel runs on torch's own threads. They busy-wait for
milliseconds after each torch operation, so they start immediately, and any other pool would
compete with them for the cores. Elsewhere a thread pool runs the same kernel. A process that has
not imported torch, such as `qhybrid transpile` on a file, uses one thread.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

# Chunks depend only on the size of the work, and gradients are summed in chunk order, so results
# do not depend on the thread count.
MAX_CHUNK_COUNT = 64

# Indices into the array of counters that `run_kernel` prepends to the arguments.
NEXT_THREAD_INDEX, NEXT_CHUNK_INDEX, FINISHED_CHUNK_COUNT, THREAD_COUNT = range(4)

# Below these numbers of row visits, starting other threads costs more than it saves.
_MIN_OPENMP_VISITS, _MIN_POOL_VISITS = 4_000, 100_000

_pool = ThreadPoolExecutor(MAX_CHUNK_COUNT, thread_name_prefix="qhybrid")
_importing_process_id = os.getpid()


@cache
def _find_openmp_address() -> int:
    """Return the address of GNU OpenMP's entry point, or 0. Torch must already be imported."""
    return ctypes.cast(getattr(ctypes.pythonapi, "GOMP_parallel", 0), ctypes.c_void_p).value or 0


def choose_thread_count(chunk_count: int, visit_count: int) -> int:
    """Return the thread count for `chunk_count` chunks with `visit_count` row visits in total."""
    if (torch := sys.modules.get("torch")) is None:
        return 1
    if visit_count < (_MIN_OPENMP_VISITS if _find_openmp_address() else _MIN_POOL_VISITS):
        return 1
    if os.getpid() != _importing_process_id:  # A forked child inherits pools without threads.
        return 1
    return min(chunk_count, torch.get_num_threads())


@cache
def _get_initial_counters(thread_count: int) -> np.ndarray:
    return np.array([0, 0, 0, thread_count])


def run_kernel(kernel: Callable[..., None], thread_count: int, arguments: tuple[Any, ...]) -> None:
    """Run a kernel built with `create_launcher` on at most `thread_count` threads."""
    arguments = (_get_initial_counters(thread_count).copy(), *arguments)
    if thread_count == 1:
        kernel(0, 1, arguments)
    elif openmp_address := _find_openmp_address():
        # OpenMP terminates the threads that a smaller parallel region omits, so use torch's count.
        kernel(openmp_address, sys.modules["torch"].get_num_threads(), arguments)
    else:
        futures = [_pool.submit(kernel, 0, 1, arguments) for _ in range(thread_count - 1)]
        kernel(0, 1, arguments)
        for future in futures:
            future.result()
