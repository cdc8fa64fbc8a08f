import numpy as np
import pytest

from qhybrid import InputError
from qhybrid.data.labels import find_classes, match_classes, normalize_class_name, normalize_labels
from qhybrid.data.tables.reader import read_table


def test_savetxt_labels_are_integers_in_numeric_order(tmp_path):
    labels = np.arange(36) % 12
    features = np.random.default_rng(0).normal(size=36)
    np.savetxt(path := tmp_path / "table.csv", np.c_[features, labels], delimiter=",")
    dataset = read_table(path, "2", ())
    assert dataset.classes == tuple(map(str, range(12)))
    assert dataset.train.labels.tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("labels", "expected", "note_count"),
    [
        ("1.000e+00|1.0|1|1.000|-0.0e+00|1.000000000000000056e-01", "1|1|1|1|0|0.1", 0),
        ("007|+1|-1|2.50", "007|+1|-1|2.50", 0),
        ("2.5|2.50|2.5", "2.5|2.5|2.5", 1),
        ("1E3|2E4|1000", "1E3|2E4|1000", 0),
        ("TRUE|true|true|False", "true|true|true|False", 1),
        ("No|no|no|yes", "no|no|no|yes", 1),
        ("Sea  bass|Sea\xa0bass |sea bass", "Sea bass|Sea bass|Sea bass", 1),
        ("A|a|B", "A|a|B", 1),
        ("AABB|AaBb|aabb", "AABB|AaBb|aabb", 1),
    ],
)
def test_spellings_of_one_class_are_merged(labels, expected, note_count):
    names, notes = normalize_labels(labels.split("|"))
    assert (names, len(notes)) == (expected.split("|"), note_count)


def test_new_labels_match_saved_classes():
    labels = ["1.0e+00", "2", "CAT", "a", "eel", ""]
    classes = ["1", "2.000e+00", "Cat", "A", "a"]
    assert match_classes(labels, classes) == ["1", "2.000e+00", "Cat", "a", "eel", ""]


def test_undecodable_bytes_produce_distinct_printable_names():
    names = [name.decode(errors="surrogateescape") for name in (b"caf\xe9", b"caf\xe8")]
    assert list(map(normalize_class_name, names)) == ["caf\\xe9", "caf\\xe8"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(0, 1, 12), "indicates regression"),
        (np.arange(3000) % 1500, "indicates regression"),
        (np.arange(90) % 40, "indicates regression"),
        ([0, 0, 0, 1], "too small to split"),
    ],
)
def test_continuous_target_is_reported_as_regression(values, message):
    with pytest.raises(InputError, match=message):
        find_classes(list(map(str, values)), "table.csv", str, 3)
