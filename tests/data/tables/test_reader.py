import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qhybrid import InputError
from qhybrid.data import load_dataset
from qhybrid.data.inputs import read_inputs
from qhybrid.data.tables import sheet
from qhybrid.data.tables.prediction import read_prediction_rows
from qhybrid.recipe import Recipe

VALUES = np.array([[1.5, 1234.25, -3], [0.125, 7, 1e-3]] * 3) + np.arange(6)[:, None]
LABELS = ["café", "thé; vert", "café"] * 2
LABELS[2] = "thé; vert"
VALID_CSV = "size,Höhe,depth,kind\n" + "".join(
    f"{a},{b},{c},{label}\n" for (a, b, c), label in zip(VALUES, LABELS, strict=True)
)


def load_table(path, **settings):
    return load_dataset(Recipe(dataset=path, **settings).data_config.source)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("table") / "table.csv"


@settings(max_examples=200)
@given(
    delimiter=st.sampled_from(",;\t|"),
    number_format=st.sampled_from(["{}", "{:,}", " {} ", "{:e}"]),
    has_decimal_comma=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    titles=st.sampled_from([[], [["Leaves, 2024"]], [["Leaves", "", "", ""], [], ["By", "me"]]]),
    empty_row=st.sampled_from([None, [], ["", "", "", ""]]),
    trailing_cells=st.sampled_from([[], [""]]),
    has_index=st.booleans(),
)
def test_values_are_independent_of_dialect(
    path,
    delimiter,
    number_format,
    has_decimal_comma,
    quoting,
    line_terminator,
    encoding,
    titles,
    empty_row,
    trailing_cells,
    has_index,
):
    marks = str.maketrans(".,", ",.") if has_decimal_comma else {}
    rows = [
        [*(number_format.format(value).translate(marks) for value in row), label]
        for row, label in zip(VALUES.tolist(), LABELS, strict=True)
    ]
    rows = [["size", "Höhe", "depth", "kind"], *rows]
    rows = [[k or ""] * has_index + row + trailing_cells for k, row in enumerate(rows)]
    if empty_row is not None:
        rows = [empty_row, *rows[:3], empty_row, *rows[3:], empty_row, empty_row]
    dialect = {"delimiter": delimiter, "quoting": quoting, "lineterminator": line_terminator}
    csv.writer(text := io.StringIO(), **dialect).writerows(titles + rows)
    path.write_bytes(text.getvalue().encode(encoding))

    dataset = load_table(path)
    np.testing.assert_allclose(dataset.train.pixels, VALUES, rtol=1e-6)
    assert [dataset.classes[label] for label in dataset.train.labels] == LABELS
    assert dataset.origin.columns == ("size", "Höhe", "depth")
    np.testing.assert_allclose(read_inputs([path], [3], dataset.origin).samples, VALUES, rtol=1e-6)


@pytest.mark.parametrize("header", ["pixel", "numbers", None])
def test_square_byte_table_is_read_as_images(path, header):
    pixels = np.random.default_rng(0).integers(256, size=(6, 64))
    names = {"pixel": ["label", *(f"pixel{k}" for k in range(64))], "numbers": range(65)}
    header_line = ",".join(map(str, names[header])) if header else ""
    np.savetxt(path, np.c_[[10, 2] * 3, pixels], "%d", ",", header=header_line, comments="")
    dataset = load_table(path, label_column={"pixel": None, "numbers": "0", None: "1"}[header])
    np.testing.assert_array_equal(dataset.train.pixels, pixels.reshape(6, 1, 8, 8))
    assert (dataset.classes, dataset.train.labels.tolist()) == (("2", "10"), [1, 0] * 3)


def test_leading_empty_rows_and_columns_are_skipped(path):
    path.write_text(";;;;\n;;Title;;\n;;x;;kind\n" + ";;−3,2;;Épervier\n;;1;;Wren\n" * 3, "utf-8")
    dataset = load_table(path)
    assert (dataset.classes, dataset.origin.columns) == (("Wren", "Épervier"), ("x",))
    np.testing.assert_allclose(dataset.train.pixels, [[-3.2], [1]] * 3)


@pytest.mark.parametrize(
    ("leading_text", "settings", "columns"),
    [
        ("1,2,3,cat\n", {}, None),
        ("0.5,0.7,1,target\n0,0,0,target\n0,0,0,target\n", {}, None),
        ("Exported,05.01.2027,12\na,b,c,kind\n", {}, ("a", "b", "c")),
        ("Notes\n" * 25 + "a,b,c,kind\n", {}, ("a", "b", "c")),
        ("id,a,,label\n", {}, ("a", "column 3")),
        ("id,a,b,\n", {}, ("a", "b")),
        ("0,1,2,3\n", {}, ("0", "1", "2")),
        ("400,410,420,class\n", {}, ("400", "410", "420")),
        ("400,410,420,species\n", {"label_column": "Species"}, ("400", "410", "420")),
    ],
)
def test_header_is_distinguished_from_titles_and_samples(path, leading_text, settings, columns):
    path.write_text(leading_text + "7,0.5,2,cat\n8,1.5,2,dog\n" * 3)
    dataset = load_table(path, **settings)
    assert dataset.origin.columns == columns
    assert len(dataset.train) == 6 + (0 if columns else leading_text.count("\n"))


def test_prediction_uses_training_decimal_mark(path):
    path.write_text("price;label\n" + "9,5;-1\n1.250;1\n" * 3)
    dataset = load_table(path)
    path.write_text("Offers\nMay, 2024\nfor review\nprice\n1.250\n")
    assert read_inputs([path], [1], dataset.origin).samples.tolist() == [[1250]]
    assert dataset.classes == ("-1", "1")


def test_prediction_matches_columns_by_name(path):
    path.write_text(VALID_CSV, "utf-8")
    origin = load_table(path).origin
    path.write_text("note;DEPTH;höhe ;Size\nfirst;3,5;2;1\n", "utf-8")
    inputs = read_inputs([path], [3], origin)
    assert (inputs.samples.tolist(), inputs.sources) == ([[1, 2, 3.5]], [f"{path}:2"])
    path.write_text("size,depth\n1,2\n")
    with pytest.raises(InputError, match=r"no column 'Höhe'\. It has size, depth"):
        read_inputs([path], [3], origin)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_CSV.replace("3.5,", ","), "row 4, size: the cell is empty"),
        (VALID_CSV.replace("1.5,", ",", 1), "row 2, size: the cell is empty"),
        (VALID_CSV.replace("3.5,", "n/a,"), "row 4, size: expected a number; got 'n/a'"),
        (VALID_CSV.replace("3.5,", "nan,"), "row 4, size: expected a number"),
        (VALID_CSV.replace("3.5,", "1e99,"), "row 4, size: expected a number"),
        (VALID_CSV.replace("1.5,", "1,5,", 1), "row 2: expected 4 cells; got 5"),
        (VALID_CSV.replace("1.5,", "", 1), "row 2: expected 4 cells; got 3"),
        (VALID_CSV + "1,2,3,\n", "row 8: the label, kind, is empty"),
        (VALID_CSV + "1,2,3,maté\n", "row 8: the class 'maté' is too small"),
        (VALID_CSV.replace("thé; vert", "café"), "only the class 'café'"),
        (VALID_CSV.replace("depth", "Size"), "2 columns named 'size'"),
        ('x,label\n"1,234",a\n' + "1,a\n2,b\n" * 3, "row 2, x: 1,234 could be 1.234 or 1234"),
        ("a,b,c\n" + "1,2,3\n" * 6, "cannot infer the label column"),
        ("1.5,,cat\n" + "1,2,cat\n3,4,dog\n" * 3, "row 1, column 2: the cell is empty"),
        (VALID_CSV + "1,2,3,#N/A\n" * 3, "row 8: the label, kind, is #N/A"),
        (VALID_CSV.replace(",café", ',"café', 1), "row 2: .*quotation marks"),
        (VALID_CSV.replace(",café", ',"', 2), "row 2: a quotation mark is not closed"),
        (VALID_CSV + "Source: lab\n", "row 8: expected 4 cells; got 1"),
        ("x;label\n" + "950;a\n1.250;b\n" * 3, "row 3, x: 1.250 could be 1.25 or 1250"),
        ("a,b,label\n", "a header and no rows"),
        ("", "is empty"),
        ("x y label\n" + "1 2 a\n3 4 b\n" * 3, "has one column"),
        ("x,y,label\n" + "5%,1,a\n6,2,b\n" * 3, "row 3, x: 6 has a different unit"),
        ("x,label\n" + "6,b\n" * 3000 + "5%,a\n" * 2000, "row 3002, x: 5% has a different unit"),
        ("x,label\n" + "$5,a\n€6,b\n" * 3, "row 3, x: €6 has a different unit"),
        ("?,1.5,cat\n" + "1,2,cat\n3,4,dog\n" * 3, "row 1, column 1: expected a number"),
        ("x,y,label\nNA,NA,eel\n" + "1,2,cat\n3,4,dog\n" * 3, "row 2, x: expected a number"),
        ("0,1,2,3\n7,0.5,2,0\n8,1.5,2,1\n" * 3, "row 4 equals the numeric header"),
        ("label,x\n" + "a,1\na,2\nb,4\nTotal,7\n" * 3, "row 5, label: 'Total' marks a summary"),
        (
            "name,x,label\n" + "".join(f"P{k},{k}.5,{k % 2}\n" for k in range(8)) + "Max,7.5,1\n",
            "row 10, name: 'Max' marks a summary",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_error_names_file_and_row(path, text, message):
    path.write_text(text, "utf-8")
    with pytest.raises(InputError, match=message) as error_info:
        load_table(path)
    assert str(path) in str(error_info.value)


def test_column_options_and_file_size_limit_are_applied(path, monkeypatch):
    path.write_text(
        "ID,name,x,y,grade\n" + "".join(f"{k},n{k},{k}.5,1,{k % 2}.0\n" for k in range(6))
    )
    dataset = load_table(path, label_column="Grade", ignore_columns="name")
    assert (dataset.origin.columns, dataset.classes) == (("x", "y"), ("0", "1"))
    assert "Excluded ID" in dataset.origin.notes[1]
    monkeypatch.setattr(sheet, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="which is the limit"):
        load_table(path)


def test_pixel_columns_are_sorted_by_number(tmp_path):
    order = sorted(range(64), key=str)
    rows = [["label", *(f"pixel{k}" for k in order)], *([label, *order] for label in "aaabbb")]
    (path := tmp_path / "sorted.csv").write_text("\n".join(",".join(map(str, r)) for r in rows))
    assert load_table(path).train.pixels[0].flatten().tolist() == list(range(64))


def test_features_preserve_float64_precision(path):
    times = [1_700_000_000 + 40 * (k % 2) + k * 7 % 10 for k in range(60)]
    path.write_text("time,x,label\n" + "".join(f"{t},0.1,{k % 2}\n" for k, t in enumerate(times)))
    dataset = load_table(path)
    expected = [[time, 0.1] for time in times]
    assert dataset.train.pixels.tolist() == expected
    assert read_prediction_rows(path, dataset.origin, 2).values.tolist() == expected


@pytest.mark.parametrize(
    ("stem", "column_count", "value", "dtype"),
    [("x", 3, 7, "float64"), ("pixel", 64, 7, "uint8"), ("pixel", 64, 0.5, "float32")],
)
def test_dtype_depends_on_kind_of_table(path, stem, column_count, value, dtype):
    header = ",".join(["id", "label", *(f"{stem}{k}" for k in range(column_count))])
    path.write_text(
        header + "".join(f"\n{k},{k % 2}" + f",{value}" * column_count for k in range(6))
    )
    assert load_table(path).train.pixels.numpy().dtype == dtype


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,5 %", "-50%", "0"], [0.125, -0.5, 0]),
        (["$1,234.50", "-$3", "($2.25)"], [1234.5, -3, -2.25]),
        (["1.234,50 €", "3,5-", "1.000 €"], [1234.5, -3.5, 1000]),
        (["\uff11\uff0e\uff15", "2", "3"], [1.5, 2, 3]),
    ],
)
def test_formatted_numbers_are_parsed(path, cells, expected):
    path.write_text("".join(f"{cell};{label}\n" for label in "ab" for cell in cells), "utf-8")
    assert load_table(path).train.pixels.flatten().tolist() == expected * 2


def test_prediction_matches_headerless_columns_by_position(path):
    path.write_text("".join(f"{k + 1},{k % 5}.5,2,{'ab'[k // 6]}\n" for k in range(12)))
    origin = load_table(path).origin
    for text in ("13,4.5,2,a", "13,4.5,2", "4.5,2", "id,x,y\n13,4.5,2"):
        path.write_text(text)
        assert read_prediction_rows(path, origin, 2).values.tolist() == [[4.5, 2]]
