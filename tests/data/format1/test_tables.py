import numpy as np
import pytest

from qhybrid.data.format1.tables import read_format1_table
from qhybrid.data.tables.prediction import read_prediction_rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def test_identifiers_float32_and_label_spellings_are_preserved(path):
    labels = ["2.000e+00", "1.000e+01", "cat", "Cat"] * 3
    rows = "".join(f"{k},{k},{2**24 + 1},{label}\n" for k, label in enumerate(labels))
    path.write_text(f"id,sample_id,time,label\n{rows}")
    dataset = read_format1_table(path, None, ())
    assert dataset.classes == ("1.000e+01", "2.000e+00", "Cat", "cat")
    assert dataset.train.labels.tolist() == [1, 0, 3, 2] * 3
    assert dataset.train.pixels.numpy().dtype == np.float32
    assert dataset.train.pixels.tolist() == [[k, 2**24] for k in range(12)]
    assert dataset.origin.notes == (
        "Labels from label, and 2 features from sample_id to time.",
        "Excluded id, which is a row index.",
    )
    path.write_text("time,sample_id\n5,13\n")
    assert read_prediction_rows(path, dataset.origin, 2).values.tolist() == [[13, 5]]


def test_only_text_column_is_the_label_and_byte_features_are_uint8(path):
    path.write_text("sex,age,outcome\n" + "M,30,0\nF,40,0\nF,50,1\n" * 3)
    dataset = read_format1_table(path, None, ())
    assert (dataset.classes, dataset.origin.columns) == (("F", "M"), ("age", "outcome"))
    assert dataset.train.pixels.numpy().dtype == np.uint8


def test_repeated_numeric_header_is_read_as_sample(path):
    path.write_text("0,1,2\n" + "0.5,7,2\n1.5,8,1\n0,1,2\n" * 3)
    dataset = read_format1_table(path, "2", ["1"])
    assert dataset.train.pixels.flatten().tolist() == [0.5, 1.5, 0] * 3


def test_white_level_is_smallest_standard_level_above_maximum(path):
    header = "label" + "".join(f",pixel{k}" for k in range(64))
    path.write_text(header + "".join(f"\n{label}{',300' * 64}" for label in "ab" * 3))
    dataset = read_format1_table(path, None, ())
    assert (dataset.train.pixels.shape, dataset.origin.white_level) == ((6, 1, 8, 8), 65535)
