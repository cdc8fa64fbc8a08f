import pytest

from qhybrid.data.tables.prediction import read_prediction_rows
from qhybrid.data.tables.reader import read_table

HEADER = "x,y,label\n"


@pytest.mark.parametrize("value", ["1", "1.5"], ids=["bytes", "floats"])
@pytest.mark.parametrize(
    ("template", "columns", "note"),
    [
        ("{header}cm,kg,\n{rows}{rows}", "x,y", "row 2: units"),
        ("{header}[m],-,-\n{rows}{rows}", "x,y", "row 2: units"),
        ("{header}{rows}{header}{rows}", "x,y", "row 6: a repeated header"),
        ("{header}{rows}\ufeffX,Y,Label\n{rows}", "x,y", "row 6: a repeated header"),
        ("{header}{rows}{rows}Total,24,\nMean,3,1\n", "x,y", "row 10 and 1 more: a summary"),
        ("# Trial 1\n{header}{rows}# day 2, wet, cold\n{rows}# end\n", "x,y", "1 more: a comment"),
        ("sep=,\n{header}{rows}{rows}", "x,y", ""),
        ("# {header}{rows}{rows}", "# x,y", ""),
        ("leaf,leaf,label\nx,y,\n{rows}{rows}", "leaf x,leaf y", ""),
        ("leaf,,label\nx,y,\n{rows}{rows}", "leaf x,leaf y", ""),
        ("Size,,Kind\n{header}{rows}{rows}", "x,y", ""),
    ],
)
def test_only_samples_are_read(tmp_path, template, columns, note, value):
    path = tmp_path / "table.csv"
    path.write_text(template.format(header=HEADER, rows=f"{value},2,0\n3,4,1\n" * 2), "utf-8")
    dataset = read_table(path, None, ())
    expected = [[float(value), 2], [3, 4]] * 4
    assert (dataset.train.pixels.tolist(), dataset.classes) == (expected, ("0", "1"))
    assert ",".join(dataset.origin.columns) == columns
    assert note in " ".join(dataset.origin.notes)
    assert read_prediction_rows(path, dataset.origin, 2).values.tolist() == expected


@pytest.mark.parametrize("row_name", ['"{}"', "{}", "gene{}"])
def test_header_without_row_name_column_is_aligned(tmp_path, row_name):
    rows = [f'{row_name.format(k + 1)}\t{k}.5\t7\t"{"ab"[k % 2]}"' for k in range(6)]
    (path := tmp_path / "table.tsv").write_text("\n".join(['"x"\t"y"\t"kind"', *rows]))
    dataset = read_table(path, None, ())
    assert (dataset.origin.columns, dataset.origin.label_column) == (("x", "y"), "kind")
    assert dataset.train.pixels.tolist() == [[k + 0.5, 7] for k in range(6)]


def test_labels_that_resemble_summaries_or_comments_are_samples(tmp_path):
    labels = ["average", "total", "#ff0000"] * 4
    rows = "".join(f"{label},{k * k}.5\n" for k, label in enumerate(labels))
    (path := tmp_path / "table.csv").write_text(f"label,x\n{rows}")
    dataset = read_table(path, None, ())
    assert [dataset.classes[index] for index in dataset.train.labels] == labels
