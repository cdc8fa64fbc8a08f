import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from qhybrid.training import Run, RunDirectory

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


def test_format_2_record_and_history_are_rewritten_byte_for_byte(tmp_path):
    source, destination = RunDirectory(SAVED_DIRECTORY / "format-2/run"), RunDirectory(tmp_path)
    destination.write_record(source.read_record())
    destination.write_history(source.read_history())
    for name in ("run.json", "history.csv"):
        assert (tmp_path / name).read_bytes() == (source.path / name).read_bytes()


def test_format_1_record_is_migrated_and_round_trips(tmp_path):
    record = RunDirectory(SAVED_DIRECTORY / "format-1/run").read_record()
    content = json.loads((SAVED_DIRECTORY / "format-1/run/run.json").read_text())
    assert list(record.data.profile.brightness_range) == content["data"]["brightness"]
    assert record.data.version == 1
    RunDirectory(tmp_path).write_record(record)
    assert RunDirectory(tmp_path).read_record() == record


@pytest.mark.parametrize(("data_version", "expected"), [(1, float(np.float32(0.1))), (2, 0.1)])
def test_only_data_version_1_rounds_float64_samples_to_float32(data_version, expected):
    record = RunDirectory(SAVED_DIRECTORY / "format-1/run").read_record()
    record = replace(record, data=replace(record.data, version=data_version))
    model, inputs = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3)).double(), []
    model.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    Run(SAVED_DIRECTORY, record, model).predict(
        np.full((1, 1, 8, 8), 0.1), observer=lambda event: None
    )
    assert inputs[0].unique().tolist() == [expected]
