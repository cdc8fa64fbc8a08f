"""The `qhybrid report` command."""

from pathlib import Path

import click

from qhybrid.cli.options import PATH, data_dir_option, json_option
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.utils.run_directories import SEARCH_FILE, STUDY_FILE, find_latest_run

_EXAMPLES = """\b
Examples:
  qhybrid report runs/mnist
  qhybrid report runs/study-hqcc-paper --out paper/figures
"""


@click.command("report", epilog=_EXAMPLES)
@click.argument("directory", metavar="[RUN|DIR]", required=False, type=PATH)
@click.option("--out", type=PATH, help="The output directory. Default: report/ in RUN or DIR.")
@data_dir_option
@json_option
def run_command(
    directory: Path | None, out: Path | None, data_dir: Path | None, as_json: bool
) -> None:
    """Write an HTML report of a run, a search or a study.

    The default is the latest under ./runs. The report's tables are also written as CSV, Markdown
    and LaTeX files, and its figures as PNG and PDF files.
    """
    with pause_gc_for_imports():
        from qhybrid.cli.output import print_result, print_status
        from qhybrid.reports.contents import report

    if directory is None:
        directory = find_latest_run(SEARCH_FILE, STUDY_FILE)
        print_status(f"Using the latest run, search or study, {directory}.")
    report_path = report(directory, out, data_dir=data_dir)
    print_result(as_json, {"report": report_path}, str(report_path))
