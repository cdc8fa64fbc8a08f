import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import worker_functions

from qhybrid.errors import InputError, QhybridError
from qhybrid.tasks import ResultStore, Task, TaskPool, create_executor


@contextmanager
def open_pool(store, worker_count):
    with create_executor(worker_count, None) as executor, TaskPool(store, executor) as pool:
        yield pool


def run_tasks(pool, tasks):
    for task in tasks:
        pool.start(task)
    return [pool.wait_for_result(task) for task in tasks]


@pytest.fixture
def store(tmp_path):
    return ResultStore(tmp_path / "results")


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "calls"


@pytest.mark.parametrize("worker_count", [1, 2])
def test_each_task_runs_once_across_pools(store, log_path, worker_count):
    for numbers in ([3, 1, 3], [1, 2, 3, 4]):
        with open_pool(store, worker_count) as pool:
            results = run_tasks(pool, worker_functions.create_square_tasks(numbers, log_path))
        assert results == [{"square": n * n, "pair": [n, n]} for n in numbers]
    assert sorted(log_path.read_text().split()) == ["1", "2", "3", "4"]


def test_task_key_depends_only_on_content():
    assert Task({"a": 1, "b": [2]}, min).key == Task({"b": (2,), "a": 1}, max, (7,)).key
    assert Task({"a": 1}, min).key != Task({"a": 2}, min).key


@pytest.mark.parametrize("worker_count", [1, 2])
def test_failed_task_raises_is_not_saved_and_does_not_affect_others(store, log_path, worker_count):
    failing_task, valid_task = worker_functions.create_square_tasks([-1, 5], log_path)
    with open_pool(store, worker_count) as pool:
        pool.start(failing_task)
        assert pool.wait_for_result(valid_task)["square"] == 25
        with pytest.raises(InputError, match="Negative: -1"):
            pool.wait_for_result(failing_task)
    assert valid_task in store and failing_task not in store


def test_result_is_saved_while_earlier_task_is_running(store, log_path):
    (fast_task,) = worker_functions.create_square_tasks([2], log_path)
    blocked_task = Task(
        "slow", worker_functions.wait_for_file, (str(store.path / f"{fast_task.key}.json"),)
    )
    with open_pool(store, 2) as pool:
        worker_pid, _ = run_tasks(pool, [blocked_task, fast_task])
    assert worker_pid != os.getpid()


def test_worker_crash_fails_only_its_task(store, log_path, tmp_path):
    crashing_task, other_tasks = (
        Task("crashing", worker_functions.crash),
        worker_functions.create_square_tasks(range(5), log_path),
    )
    flaky_task = Task("flaky", worker_functions.crash_once, (str(tmp_path / "crashed"),))
    with open_pool(store, 2) as pool:
        pool.start(crashing_task)
        assert len(run_tasks(pool, [flaky_task, *other_tasks])) == 6
        with pytest.raises(QhybridError, match="worker process crashed"):
            pool.wait_for_result(crashing_task)
    assert len(log_path.read_text().split()) == 5


def test_script_without_main_guard_raises_startup_error(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import pathlib\n"
        "from qhybrid.tasks import *\n"
        "with create_executor(2, None) as executor:\n"
        "    TaskPool(ResultStore(pathlib.Path('none')), executor)"
        ".wait_for_error(Task(1, int))\n"
    )
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert "could not start" in process.stderr.splitlines()[-1]


def test_truncated_result_is_recomputed(store, log_path):
    (task,) = worker_functions.create_square_tasks([2], log_path)
    TaskPool(store).wait_for_result(task)
    (file,) = store.path.iterdir()
    file.write_text(file.read_text()[:30])
    assert TaskPool(store).wait_for_result(task)["square"] == 4


def test_pool_exit_terminates_busy_worker(store, tmp_path):
    pid_path = tmp_path / "pid"
    with open_pool(store, 2) as pool:
        pool.start(Task("long-running", worker_functions.write_pid_and_sleep, (str(pid_path),)))
        worker_functions.wait_until(lambda: pid_path.exists() and pid_path.read_text())
    assert not psutil.pid_exists(int(pid_path.read_text()))


def test_workers_exit_when_driver_is_killed(store, tmp_path):
    pid_path = tmp_path / "pid"
    script = (
        "import sys, pathlib, worker_functions\n"
        "from qhybrid.tasks import ResultStore, Task, TaskPool, create_executor\n"
        "with create_executor(2, None) as executor:\n"
        "    pool = TaskPool(ResultStore(pathlib.Path(sys.argv[1])), executor)\n"
        "    pool.wait_for_result(Task('long-running', worker_functions.write_pid_and_sleep, "
        "(sys.argv[2],)))\n"
    )
    command = [sys.executable, "-c", script, store.path, pid_path]
    with subprocess.Popen(command, cwd=Path(worker_functions.__file__).parent) as driver:
        try:
            worker_functions.wait_until(lambda: pid_path.exists() and pid_path.read_text())
            worker = psutil.Process(int(pid_path.read_text()))
        finally:
            driver.kill()

    def has_worker_exited():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    worker_functions.wait_until(has_worker_exited)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "corrupt"), ("[]", "corrupt"), (json.dumps({"format": 99}), "Upgrade qhybrid")],
)
def test_unreadable_result_error_names_file(store, log_path, text, message):
    (task,) = worker_functions.create_square_tasks([2], log_path)
    store.save(task, 4)
    (file,) = store.path.iterdir()
    file.write_text(text)
    with pytest.raises(InputError, match=f"{file.name}.*{message}"):
        store.load(task)
