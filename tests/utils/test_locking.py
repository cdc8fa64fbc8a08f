from contextlib import ExitStack

import pytest

from qhybrid.errors import InputError
from qhybrid.utils.locking import lock_directory


def test_locked_directory_raises_without_on_wait(tmp_path):
    with (
        lock_directory(tmp_path, ".lock", "training"),
        pytest.raises(InputError, match="Another process is training"),
        lock_directory(tmp_path, ".lock", "training"),
    ):
        pass


def test_on_wait_is_called_once_and_only_if_directory_is_locked(tmp_path):
    first_holder, calls = ExitStack(), []

    def release_first_holder():
        calls.append(None)
        first_holder.close()

    first_holder.enter_context(lock_directory(tmp_path, ".lock", "training", release_first_holder))
    assert not calls
    with lock_directory(tmp_path, ".lock", "training", release_first_holder):
        assert len(calls) == 1
