"""The provider of `fake_*` backends, which simulates a device's noise on this computer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qhybrid.devices import Device, load_snapshot
from qhybrid.engines.density_matrix import NoisyCircuit, NoisyRegions
from qhybrid.jobs.ledger import Ledger
from qhybrid.jobs.mitigation import CALIBRATION_PUB, LAYER_PUB, JobLayout, build_mitigation_pubs
from qhybrid.jobs.providers.base import JobRequest
from qhybrid.jobs.records import Instance, JobState
from qhybrid.utils.events import EventCallback, Progress


@dataclass
class SimulatedProvider:
    """A stateless `Provider`. It simulates a job from the ledger's files in `download_result`."""

    observer: EventCallback
    instance: Instance | None = None

    def get_calibration(self, backend: str) -> Device:
        return load_snapshot(backend)

    def get_remaining_seconds(self, backend: str) -> float | None:
        return None

    def send_job(self, request: JobRequest, before_send: Callable[[], None]) -> str:
        return request.tag.replace("qhybrid", "simulated")

    def find_jobs(self, tag: str) -> list[str]:
        return []

    def get_status(self, job_id: str) -> tuple[JobState, str | None]:
        return JobState.DONE, None

    def download_result(self, job_id: str, ledger: Ledger, index: int) -> None:
        record, template, angles = ledger.record, ledger.read_template(), ledger.read_angles(index)
        rng = np.random.default_rng([record.seed, record.repeat_index, index])
        packing, set_count = record.get_packing(index), record.jobs[index].calibration_set_count
        # The layer and its calibration factorize by region and by qubit, which is much faster.
        noise = record.noise_scale, record.idle_decay
        regions = NoisyRegions(template, record.calibration, packing, *noise)
        calibration_bits = regions.sample_calibration_bits(record.shots, rng, set_count)
        label, total = f"Simulating {record.backend}", len(angles) * len(packing)
        layer_bits = regions.sample_bits(
            angles, record.shots, rng, lambda count: self.observer(Progress(label, count, total))
        )
        bits_by_pub = {LAYER_PUB: layer_bits, CALIBRATION_PUB: calibration_bits}
        layout = JobLayout(template, packing, set_count)
        for name, pub in build_mitigation_pubs(record.extra_mitigators, layout).items():
            if name not in bits_by_pub:
                circuit = NoisyCircuit(pub.circuit, record.calibration, *noise)
                bits_by_pub[name] = circuit.sample_bits(pub.angles, record.shots, rng)
        ledger.write_bits(index, bits_by_pub)

    def get_usage(self, job_id: str) -> tuple[float | None, float | None]:
        return 0.0, None

    def cancel_job(self, job_id: str) -> None:
        return None
