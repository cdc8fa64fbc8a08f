"""The command line: the only part of qhybrid that prints or exits.

Each subcommand is `run_command` in the module with its name. Those modules import torch
and Qiskit inside that function, so that `--help` and usage errors do not wait for the imports.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from qhybrid.errors import InputError, QhybridError

COMMANDS = (
    "train",
    "evaluate",
    "predict",
    "search",
    "study",
    "report",
    "transpile",
    "forecast",
    "submit",
    "jobs",
)


class _LazyCommandGroup(click.Group):
    """A group that imports the module of a subcommand on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            import_module(f"qhybrid.cli.{cmd_name}").run_command if cmd_name in COMMANDS else None
        )


@click.group(
    cls=_LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  qhybrid train --dataset mnist\n  qhybrid evaluate --shots 1024",
)
@click.version_option(package_name="qhybrid")
def _root_command() -> None:
    """Hybrid quantum-classical image classifiers, from a laptop to IBM hardware."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line.

    Args:
        arguments: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Raises:
        SystemExit: With status 2 for invalid usage or input, and 1 for any other error.
    """
    try:
        _root_command.main(arguments, prog_name="qhybrid", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("Interrupted.", 1)
    except QhybridError as error:
        _exit_with_error(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        _exit_with_error(
            f"{error.filename}: {error.strerror}." if error.filename else str(error), 1
        )
    except MemoryError:
        _exit_with_error("Out of memory.", 1)


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(exit_status)
