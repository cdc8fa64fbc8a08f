import pytest
from ibm_fixtures import ibm, no_account  # noqa: F401

from qhybrid.cli import main


@pytest.fixture
def run_cli(capsys):
    """A function that runs a command in-process, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        try:
            main(arguments)
        except SystemExit as system_exit:
            return system_exit.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run_command
