"""The default output directory `./runs`, and the names of the record files under it."""

import itertools
from contextlib import suppress
from pathlib import Path

from qhybrid.errors import InputError

RUNS_DIRECTORY = Path("runs")
RUN_FILE, SEARCH_FILE, STUDY_FILE = "run.json", "search.json", "study.json"


def find_latest_run(*other_record_names: str) -> Path:
    """Return the directory under `./runs` with the most recently modified record file.

    Args:
        other_record_names: File names that count as records in addition to `RUN_FILE`.

    Raises:
        InputError: If there is no record file.
    """
    records = [
        path
        for name in (RUN_FILE, *other_record_names)
        for path in RUNS_DIRECTORY.glob(f"*/{name}")
    ]
    if not records:
        raise InputError(
            f"There is no run under ./{RUNS_DIRECTORY}. Pass a run directory, or train a model."
        )
    return max(records, key=lambda record: record.stat().st_mtime_ns).parent


def create_run_directory(name: str) -> Path:
    """Create the first of `runs/NAME-1`, `runs/NAME-2`, … that does not exist yet."""
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    for suffix in itertools.count(1):
        with suppress(FileExistsError):
            (path := RUNS_DIRECTORY / f"{name}-{suffix}").mkdir()
            break
    return path
