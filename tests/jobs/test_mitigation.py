"""A second mitigator adds a named PUB to each job, is priced, and receives its bits."""

import json
import math

import numpy as np
import pytest
from cosine_workloads import OUTPUTS, submit_cosines

from qhybrid import InputError
from qhybrid.jobs import Pub, SubmissionResult, mitigation, register_mitigator, submissions

REFERENCE_SET_COUNT = 9


class ReferenceMitigator:
    """Runs the layer with zero angles, and subtracts the fraction of ones that it measures."""

    name, pub_names = "reference", ("zero_angles",)

    def build_pubs(self, layout):
        circuit = layout.packing.build_circuit(layout.template)
        return [Pub(circuit, np.zeros((REFERENCE_SET_COUNT, circuit.num_parameters)))]

    def correct_outputs(self, outputs, bits):
        self.received_bits = bits.arrays_by_pub["zero_angles"]
        return outputs - 10 - self.received_bits.mean()


@pytest.fixture
def mitigator(monkeypatch):
    monkeypatch.setattr(mitigation, "_REGISTRY", {})
    register_mitigator(mitigator := ReferenceMitigator())
    return mitigator


@pytest.mark.parametrize("backend", ["ibm_manila", "fake_manila"])
def test_extra_pub_is_priced_run_and_returned(ibm, tmp_path, mitigator, backend):
    baseline = submit_cosines(tmp_path, backend=backend)
    submit_cosines(tmp_path, backend=backend, extra_mitigators=("reference",))
    ledger = submissions(tmp_path)[-1]
    assert ledger.record.key != baseline.record.key
    assert ledger.record.estimated_seconds >= baseline.record.estimated_seconds + 2
    assert "extra_mitigators" not in json.loads((baseline.path / "ledger.json").read_text())

    corrected = SubmissionResult.from_ledger(ledger).corrected
    assert mitigator.received_bits.shape == (REFERENCE_SET_COUNT, 1024, 2)
    np.testing.assert_allclose(corrected + 10 + mitigator.received_bits.mean(), OUTPUTS, atol=0.13)
    if backend == "ibm_manila":
        job = ibm.jobs[-1]
        assert [item.shape for item in job.program.items] == [(4,), (4,), (REFERENCE_SET_COUNT,)]
        assert ledger.record.estimated_seconds == math.ceil(job.full_charge)


def test_unknown_or_duplicate_names_are_rejected(ibm, tmp_path, mitigator):
    for names, message in ((("other",), "Unknown mitigator"), (("reference",) * 2, "distinct")):
        with pytest.raises(InputError, match=message):
            submit_cosines(tmp_path, extra_mitigators=names)
    with pytest.raises(InputError, match="already registered"):
        register_mitigator(mitigator)
    mitigator.name = "other"
    with pytest.raises(InputError, match="repeats a name"):
        register_mitigator(mitigator)
    assert ibm.jobs == []
