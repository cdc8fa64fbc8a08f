"""Identifier columns, copies of the label and the default label column."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from qhybrid import InputError
from qhybrid.data.tables.prediction import read_prediction_rows
from qhybrid.data.tables.reader import read_table

RNG = np.random.default_rng(0)
ROW_INDICES = np.arange(60)
CLASS_INDICES = ROW_INDICES // 30
CLASS_NAMES = np.array(["cat", "dog"])[CLASS_INDICES]
NOISE = RNG.normal(size=60).round(3)
SPARSE_INTEGERS = np.sort(RNG.choice(10**6, 60, replace=False))


@pytest.fixture(scope="module")
def write_table(tmp_path_factory):
    def write_columns(columns, has_header=True):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [list(columns)] * has_header + [*zip(*columns.values(), strict=True)]
            )
        return path

    path = tmp_path_factory.mktemp("roles") / "table.csv"
    return write_columns


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, ROW_INDICES + 101) for name in ("No.", "#", "row", "Unnamed: 0.1", "", "Sample")),
        *(
            (name, SPARSE_INTEGERS)
            for name in ("sample_id", "PatientID", "patientid", "Case number")
        ),
        ("index", ROW_INDICES % 30),
        ("n", ROW_INDICES + 1),
        ("n", RNG.permutation(60)),
        ("code", [f"P{row:04}" for row in ROW_INDICES]),
        ("scan", [f"{row}.png" for row in ROW_INDICES]),
        ("species", CLASS_NAMES),
        ("species_id", CLASS_INDICES + 7),
        ("label_cat", 1 - CLASS_INDICES),
    ],
)
def test_identifier_or_label_copy_is_excluded_with_note(write_table, name, values):
    dataset = read_table(write_table({name: values, "x": NOISE, "label": CLASS_INDICES}), None, ())
    assert dataset.train.pixels.tolist() == NOISE[:, None].tolist()
    assert f"Excluded {name or 'column 1'}," in dataset.origin.notes[1]


@pytest.mark.parametrize("values", [ROW_INDICES, [f"P{row}" for row in ROW_INDICES]])
def test_identifier_is_excluded_without_header(write_table, values):
    dataset = read_table(write_table({"a": values, "b": NOISE, "c": CLASS_NAMES}, False), None, ())
    assert dataset.train.pixels.tolist() == NOISE[:, None].tolist()


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", RNG.permutation(1000 + 10 * ROW_INDICES), "steps of 10"),
        ("n", ROW_INDICES / 4, "steps of 0.25"),
        ("n", SPARSE_INTEGERS[::-1], "sorted order"),
        ("n", ROW_INDICES % 40, "mostly changes by 1"),
        ("n", RNG.permutation(ROW_INDICES + 1000 * CLASS_INDICES), "dense integers"),
        ("n", SPARSE_INTEGERS[ROW_INDICES // 3], "groups of rows"),
        ("patient_id", ROW_INDICES % 7, "groups of rows"),
        ("ID", NOISE + 10, "fractions"),
        ("NO", RNG.permutation(SPARSE_INTEGERS), "do not repeat"),
        ("n", 5 * CLASS_INDICES, "one value for each class"),
        ("n", np.where(ROW_INDICES % 9, NOISE, -999), "contains -999"),
    ],
)
def test_either_option_resolves_uncertain_column(write_table, name, values, reason):
    path = write_table({name: values, "x": NOISE, "label": CLASS_INDICES})
    with pytest.raises(InputError, match=f"{reason}.*ignore-columns {name} .*feature-columns"):
        read_table(path, None, ())
    assert read_table(path, None, [name]).origin.columns == ("x",)
    assert read_table(path, None, (), ["1"]).train.pixels[:, 0].tolist() == values.tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("length", np.sort(NOISE)),
        ("age", np.sort(RNG.integers(20, 60, 60))),
        ("income", RNG.permutation(SPARSE_INTEGERS)),
        ("Number", RNG.integers(2, 9, 60)),
        *((name, RNG.integers(50, size=60)) for name in ("lipid", "body mass index", "%")),
    ],
)
def test_measurement_column_is_a_feature(write_table, name, values):
    dataset = read_table(write_table({name: values, "x": NOISE, "label": CLASS_INDICES}), None, ())
    assert dataset.train.pixels[:, 0].tolist() == values.tolist()


@pytest.mark.parametrize(
    "template", ["2024-01-01 00:{:02}", "Jan 1, 19{:02}", "{} kg", "USD {}", "R${}"]
)
def test_unique_text_with_a_value_is_not_excluded(write_table, template):
    columns = {
        "v": [template.format(row) for row in ROW_INDICES],
        "x": NOISE,
        "label": CLASS_INDICES,
    }
    with pytest.raises(InputError, match="row 2, v: expected a number"):
        read_table(write_table(columns), None, ())


@settings(max_examples=40, derandomize=True)
@given(st.integers(-5, 10**9), st.integers(1, 1000), st.permutations(range(60)))
def test_counter_never_becomes_a_feature(write_table, start, step, order):
    columns = {"x": NOISE, "n": start + step * np.array(order), "label": CLASS_INDICES[order]}
    try:
        assert read_table(write_table(columns), None, ()).origin.columns == ("x",)
    except InputError as error:
        assert "--ignore-columns n " in str(error)


@pytest.mark.parametrize("load_table", [load_iris, load_wine, load_breast_cancer])
def test_scikit_learn_table_needs_no_option(write_table, load_table):
    sklearn_dataset = load_table()
    columns = dict(zip(sklearn_dataset.feature_names, sklearn_dataset.data.T, strict=True))
    dataset = read_table(
        write_table(columns | {"kind": sklearn_dataset.target_names[sklearn_dataset.target]}),
        None,
        (),
    )
    np.testing.assert_array_equal(dataset.train.pixels, sklearn_dataset.data)


def test_column_with_two_roles_is_rejected(write_table):
    with pytest.raises(InputError, match="Invalid feature_columns: x"):
        read_table(write_table({"x": NOISE, "label": CLASS_INDICES}), None, ["x"], ["x"])


@pytest.mark.parametrize(
    "columns",
    [
        {"x": NOISE, "sex": CLASS_NAMES, "outcome": ROW_INDICES % 2},
        {"sick": ROW_INDICES % 2, "x": NOISE, "pet": CLASS_NAMES},
        {"sex": CLASS_NAMES, "x": NOISE},
        {"x": NOISE, "pet": CLASS_NAMES, "y": NOISE},
        {"survived": ROW_INDICES % 2, "class": ROW_INDICES % 3, "x": NOISE},
        {"x": NOISE, "label": CLASS_INDICES, "target": ROW_INDICES % 2},
    ],
    ids=",".join,
)
def test_ambiguous_label_requires_option(write_table, columns):
    with pytest.raises(InputError, match=r"cannot infer the label column.*--label-column"):
        read_table(write_table(columns), None, ())


@pytest.mark.parametrize(
    ("columns", "label", "features"),
    [
        (
            {"smoker": ROW_INDICES % 2, "diagnosis": CLASS_NAMES, "x": NOISE},
            "diagnosis",
            ("smoker", "x"),
        ),
        ({"smoker": ROW_INDICES % 2, "x": NOISE, "class": CLASS_INDICES}, "class", ("smoker", "x")),
        ({"x": NOISE, "pet_id": CLASS_INDICES, "pet": CLASS_NAMES}, "pet", ("x",)),
    ],
)
def test_unambiguous_label_is_inferred(write_table, columns, label, features):
    origin = read_table(write_table(columns), None, ()).origin
    assert (origin.label_column, origin.columns) == (label, features)


def test_headerless_table_of_different_width_is_rejected_for_prediction(write_table):
    origin = read_table(
        write_table({"a": CLASS_NAMES, "b": NOISE, "c": ROW_INDICES}, False), None, ()
    ).origin
    with pytest.raises(InputError, match=r"2 columns and no header.*all 3 columns"):
        read_prediction_rows(write_table({"b": NOISE, "c": ROW_INDICES}, False), origin, 1)
