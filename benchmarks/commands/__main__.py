"""Time every command and public class at three sizes: python benchmarks/commands

A command runs once, in a new process. A function is called repeatedly for one second, and its
median time is reported. Memory is the peak of the command's largest process.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cases import CASES, BenchmarkCase

# Linux includes a parent's memory in the peak of its child, so a small intermediate process starts
# the command and prints the command's peak in KiB.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_TABLE_HEADER = """\
| operation | sizes: small; typical | small | typical | 10 × typical | GiB: typical, 10 × |
|---|---|--:|--:|--:|--:|"""


def measure_process(*arguments: str) -> tuple[float, float]:
    """Run Python with `arguments`, and return the elapsed seconds and the peak memory in GiB."""
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, sys.executable, *arguments]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True)
    if process.returncode:
        sys.exit(process.stderr.decode())
    return time.perf_counter() - start_time, int(process.stdout) / 2**20


def measure_function(function: Callable[[], object]) -> float:
    """Return the median duration of `function` in seconds, excluding one warm-up call."""
    durations: list[float] = []
    while len(durations) < 2 or sum(durations[1:]) < 1:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def measure_case(case: BenchmarkCase) -> str:
    """Run `case` at its three sizes, and return its row of the Markdown table."""
    durations, memory_peaks = [], []
    for size in (case.small_size, case.typical_size, 10 * case.typical_size):
        operation = case.prepare(size)
        if isinstance(operation, str):
            seconds, peak_gib = measure_process("-m", "qhybrid", *operation.split())
            memory_peaks.append(f"{peak_gib:.2f}")
        else:
            seconds = measure_function(operation)
        durations.append(format_duration(seconds))
    sizes = f"{case.small_size:,}; {case.typical_size:,} {case.unit}"
    return f"| {' | '.join([case.name, sizes, *durations, ', '.join(memory_peaks[1:])])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--keep", type=Path, help="an empty directory to use instead of a temporary one"
    )
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        contextlib.chdir(options.keep or temporary_directory),
    ):
        measure_process("-m", "qhybrid", "train", "--epochs", "1")  # Fill the kernel cache.
        import_seconds, _ = measure_process(
            "-c", "import torch, numba, qiskit_machine_learning.connectors"
        )
        print(f"Importing torch, numba and Qiskit ML: {format_duration(import_seconds)}\n")
        print(_TABLE_HEADER)
        for case in CASES:
            print(measure_case(case), flush=True)


main()
