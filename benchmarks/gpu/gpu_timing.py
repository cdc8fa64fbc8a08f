"""Worker processes that compile in parallel, and that are timed while all others are suspended."""

import multiprocessing
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from gpu_simulators import SETTINGS, Step
from workloads import Workload

_MIN_TOTAL_SECONDS, _MIN_STEP_COUNT = 0.15, 3


class Measurement(NamedTuple):
    """The median time of a step, and its outputs and gradients."""

    seconds: float
    results: list[np.ndarray]


def measure_step(step: Step) -> Measurement:
    """Measure the wall time of `step`, synchronizing the device after each call."""
    results = [np.array(result.tolist()) for result in step()]
    durations: list[float] = []
    while sum(durations) < _MIN_TOTAL_SECONDS or len(durations) < _MIN_STEP_COUNT:
        start_time = time.perf_counter()
        step()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return Measurement(float(np.median(durations)), results)


def capture_step(step: Step) -> Step:
    """Return `step` as the replay of a CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = step()
    return lambda: graph.replay() or results


def run_worker(workload: Workload, setting_name: str, connection: Connection) -> None:
    """Send None once compiled, and on request a `Measurement` for each mode. Errors are strings."""
    setting = SETTINGS[setting_name]
    try:
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        step = setting.build_step(workload, *workload.draw_arrays(workload.batch_size))
        step()
        steps = {"eager": step}
        if setting.is_capturable:
            steps["graph"] = capture_step(step)
        torch.cuda.synchronize()
        connection.send(None)
        connection.recv()
        connection.send({mode: measure_step(mode_step) for mode, mode_step in steps.items()})
    except Exception as error:
        traceback.print_exc(limit=-3)
        connection.send(f"failed with {type(error).__name__}")


def run_workers(
    tasks: list[tuple[Workload, str]], worker_count: int, timeout: float
) -> Iterator[tuple[Workload, str, dict[str, Measurement] | str]]:
    """Yield each task with its measurements or its error. `timeout` limits its compilation."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton", "qhybrid.nn.layer"])
    pending_tasks, suspended_seconds = tasks[::-1], 0.0
    workers: dict[Any, tuple[psutil.Process, tuple[Workload, str], float]] = {}
    try:
        while pending_tasks or workers:
            now = time.monotonic() - suspended_seconds
            while pending_tasks and len(workers) < worker_count:
                task, (connection, worker_end) = pending_tasks.pop(), context.Pipe()
                process = context.Process(target=run_worker, args=(*task, worker_end))
                process.start()
                worker_end.close()
                workers[connection] = psutil.Process(process.pid), task, now + timeout
            ready_connections = wait(list(workers), timeout=1)
            for connection, (worker, task, deadline) in list(workers.items()):
                if connection in ready_connections:
                    start_time = time.monotonic()
                    other_workers = [
                        other_worker
                        for other_worker, _, _ in workers.values()
                        if other_worker is not worker
                    ]
                    result = _receive_measurements(connection, other_workers)
                    suspended_seconds += time.monotonic() - start_time
                elif now > deadline:
                    result = f"compiles over {timeout:g} s"
                else:
                    continue
                _signal_processes([workers.pop(connection)[0]], "kill")
                yield *task, result
    finally:
        _signal_processes([worker for worker, _, _ in workers.values()], "kill")


def _receive_measurements(connection: Any, other_workers: list[psutil.Process]) -> Any:
    try:
        if (error := connection.recv()) is not None:
            return error
        _signal_processes(other_workers, "suspend")
        connection.send(None)
        return connection.recv()
    except EOFError:
        return "crashed"
    finally:
        _signal_processes(other_workers, "resume")


def _signal_processes(processes: list[psutil.Process], method: str) -> None:
    for process in processes:
        try:
            getattr(process, method)()
        except psutil.NoSuchProcess:
            continue
