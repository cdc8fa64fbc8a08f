import sys
from dataclasses import replace

import pytest

from qhybrid import report, study
from qhybrid.cli.study_reporter import format_study_summary
from qhybrid.reports import page
from qhybrid.reports.study_figures import build_study_figures
from qhybrid.reports.study_tables import build_pivot_tables, build_study_tables


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (path := directory / "grid.toml").write_text(
        'classes = "0,1"\nqubits = 2\nlayers = 1\nepochs = 3\nseed = [1, 2]\n'
        "lr = [0.003, 1]\ncontrols = false"
    )
    return study(path, directory / "out")


def expand_study(small_study, row_count):
    row = small_study.record.rows[0]
    rows = [
        replace(
            row,
            controls={"frozen": row.cells},
            settings={
                "lr": f"{1e-5 * (index // 4 + 1):g}",
                "simam": ("on", "off")[index % 2],
                "classes": ("0,1", "2,3")[index // 2 % 2],
            },
        )
        for index in range(row_count)
    ]
    return replace(small_study, record=replace(small_study.record, rows=rows))


def count_calls(function):
    call_count = 0

    def count_event(*_):
        nonlocal call_count
        call_count += 1

    sys.setprofile(count_event)
    try:
        function()
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.parametrize(
    "build_output", [format_study_summary, build_pivot_tables, build_study_figures]
)
def test_call_count_grows_linearly_with_row_count(small_study, build_output):
    base_study, large_study = (expand_study(small_study, row_count) for row_count in (20, 200))
    list(build_output(base_study))  # Fill the cache of run records.
    assert count_calls(lambda: list(build_output(large_study))) < 11 * count_calls(
        lambda: list(build_output(base_study))
    )


def test_rows_are_paired_once_and_long_figures_are_paginated(small_study):
    large_study = expand_study(small_study, 48)
    large_study.record.rows *= 2
    assert [len(table.rows) for table in build_study_tables(large_study)] == [48, 48, 24]
    assert [plot.title for plot in build_study_figures(large_study)][:3] == [
        "Results: model against controls (1 of 2)",
        "Results: model against controls (2 of 2)",
        "Results: accuracy by lr",
    ]


def test_collapsed_cells_are_marked_in_a_study_and_in_their_report(small_study, monkeypatch):
    score_table, difference_table, collapse_table = build_study_tables(small_study)
    assert ["†" in row[2] for row in score_table.rows] == [False, True]
    assert "†" in difference_table.rows[0][4]
    assert {row[1] for row in collapse_table.rows} == {"lr 1"}
    monkeypatch.setattr(page.Plot, "render_files", lambda _: {"png": b""})
    for row, is_collapsed in zip(small_study.record.rows, (False, True), strict=True):
        text = report(small_study.get_run_directory(row.cells[0]).path).read_text("utf-8")
        assert ("The model has collapsed" in text) == is_collapsed
