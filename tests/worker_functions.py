"""Task functions for worker processes, in a module that is fast to import."""

import os
import time
from pathlib import Path

from qhybrid.errors import InputError
from qhybrid.tasks import Task


def compute_square(number, log_path):
    with Path(log_path).open("a") as file:
        print(number, file=file)
    if number < 0:
        raise InputError(f"Negative: {number}.")
    return {"square": number**2, "pair": (number, number)}


def create_square_tasks(numbers, log_path):
    return [Task({"square": number}, compute_square, (number, str(log_path))) for number in numbers]


def wait_for_file(path):
    while not Path(path).exists():
        time.sleep(0.01)
    return os.getpid()


def write_pid_and_sleep(pid_path):
    Path(pid_path).write_text(str(os.getpid()))
    time.sleep(600)


def crash():
    os._exit(3)


def crash_once(marker_path):
    if not Path(marker_path).exists():
        Path(marker_path).touch()
        crash()


def wait_until(condition, timeout_seconds=60):
    """Poll until `condition()` is true, and fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
