import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qhybrid.data.tables.pixel_rows import read_pixel_rows
from qhybrid.data.tables.sheet import Sheet

PIXEL = st.integers(0, 255).map(str)
IRREGULAR_CELL = st.sampled_from(
    ["", "256", "1000", "0255", "-1", "1.5", "1 2", " 7", "é", '"3"', "4,5"]
)


def generate_rows(cell_strategy):
    labeled_row = st.tuples(st.sampled_from(["a", '"b"', " é", "7"]), *[cell_strategy] * 4)
    return st.lists(labeled_row, min_size=1, max_size=6)


def parse_rows(directory, rows, is_label_last):
    lines = [",".join([*row[1:], row[0]] if is_label_last else row) for row in rows]
    (path := directory / "table.csv").write_text("\n".join(lines), encoding="utf-8")
    columns, label = ([2, 0, 1, 3], 4) if is_label_last else ([1, 2, 3, 4], 0)
    values, texts, _ = read_pixel_rows(Sheet(path, "utf-8", ",", width=5), columns, [label])
    reference = list(csv.reader(lines, skipinitialspace=True))
    assert {len(row) for row in reference} == {5}
    assert texts[label] == [row[label] for row in reference]
    return values.tolist(), [[row[column] for column in columns] for row in reference]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(generate_rows(PIXEL), st.booleans())
def test_pixels_match_csv_module(directory, rows, is_label_last):
    values, cells = parse_rows(directory, rows, is_label_last)
    assert values == [list(map(int, row)) for row in cells]


@given(generate_rows(PIXEL), IRREGULAR_CELL, st.integers(1, 4), st.booleans())
def test_irregular_cell_is_parsed_correctly_or_raises(directory, rows, cell, column, is_label_last):
    rows[-1] = (*rows[-1][:column], cell, *rows[-1][column + 1 :])
    try:
        values, cells = parse_rows(directory, rows, is_label_last)
    except ValueError:
        return
    assert [list(map(str, row)) for row in values] == cells


def test_long_row_does_not_compensate_for_short_row(directory):
    with pytest.raises(ValueError):
        parse_rows(directory, [("a", "1", "2", "3"), ("b", "1", "2", "3", "4", "5")], False)
