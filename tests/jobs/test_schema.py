"""Conversion between the saved formats and the internal classes."""

import json
from pathlib import Path

import pytest
from cosine_workloads import submit_cosines

from qhybrid.jobs.schema import parse_submission, serialize_submission

FORMAT_1_LEDGERS = sorted((Path(__file__).parents[1] / "saved").rglob("ledger.json"))


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key in expected.keys() - {"format"}:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("path", FORMAT_1_LEDGERS, ids=lambda path: path.parents[2].name)
def test_saved_ledger_round_trip_preserves_every_value(path):
    content = json.loads(path.read_text())
    assert_contains(json.loads(serialize_submission(parse_submission(content))), content)


def test_new_ledger_round_trip_is_exact(ibm, tmp_path):
    ledger = submit_cosines(tmp_path)
    text = (ledger.path / "ledger.json").read_text()
    record = parse_submission(json.loads(text))
    assert record == ledger.record
    assert serialize_submission(record) == text
