"""Time QuantumLayer against other simulators: python benchmarks/layer

By default only the peers that can be fastest are measured. Those that compile or may exhaust memory
run in a subprocess, with a timeout and a memory limit.
"""

import argparse
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil
from measure import COMPILE_TIMEOUT_SECONDS, STEP_TIMEOUT_SECONDS, measure_step
from report import find_failures, format_tables, publish_results
from simulators import SIMULATORS
from workloads import WORKLOADS

MEMORY_LIMIT_GIB = 12


def run_measurement(workload: str, simulator: str) -> dict[str, Any]:
    if SIMULATORS[simulator].in_process:
        return measure_step(WORKLOADS[workload], simulator)
    command = [sys.executable, Path(__file__).with_name("measure.py"), workload, simulator]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while True:
        try:
            stdout, stderr = process.communicate(timeout=0.25)
            break
        except subprocess.TimeoutExpired:
            if process.memory_info().rss > MEMORY_LIMIT_GIB * 2**30:
                process.kill()
                process.communicate()
                return {"error": f"over {MEMORY_LIMIT_GIB} GiB"}
    if process.returncode == -signal.SIGALRM:
        if "timing" in stdout:
            return {"error": f"over {STEP_TIMEOUT_SECONDS} s"}
        return {"error": f"compiles over {COMPILE_TIMEOUT_SECONDS} s"}
    if process.returncode:
        print(stderr[-2000:], file=sys.stderr)
        return {"error": "failed"}
    return json.loads(stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--simulators", nargs="+", choices=SIMULATORS)
    parser.add_argument(
        "--all", action="store_true", help="include the slow peers, which take over an hour"
    )
    parser.add_argument("--publish", action="store_true", help="rewrite docs/speed.md and its plot")
    parser.add_argument("--results", type=Path, help="a JSON file to save to, and to resume from")
    options = parser.parse_args()
    results_path = options.results
    results = json.loads(results_path.read_text()) if results_path and results_path.exists() else {}
    for workload in options.workloads:
        row = results.setdefault(workload, {})
        for name in options.simulators or SIMULATORS:
            simulator = SIMULATORS[name]
            is_requested = options.all or options.simulators
            qubit_counts = (
                simulator.qubit_counts if is_requested else simulator.default_qubit_counts
            )
            if name not in row and WORKLOADS[workload].qubit_count in qubit_counts:
                row[name] = run_measurement(workload, name)
                print(workload, name, row[name], file=sys.stderr, flush=True)
                if results_path:
                    results_path.write_text(json.dumps(results, indent=1))
    print(format_tables(results))
    if failures := find_failures(results):
        sys.exit("\n".join(failures))
    if options.publish:
        publish_results(results)


main()
