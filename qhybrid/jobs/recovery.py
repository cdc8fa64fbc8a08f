"""Follow-up jobs for the rows that ran on a region whose readout failed."""

import numpy as np

from qhybrid.jobs.ledger import Ledger
from qhybrid.jobs.records import Job


def plan_follow_up_jobs(ledger: Ledger) -> list[Job]:
    """Return an unpriced job for each collected job with failed regions and no follow-up.

    A follow-up depends only on its parent's bits, so all copies of a ledger plan the same job for a
    tag.
    """
    record, jobs = ledger.record, []
    for index, parent in enumerate(record.jobs):
        if not ledger.has_bits(index) or record.has_follow_up(index):
            continue
        bits = ledger.read_bits(index)
        is_failed_region = bits.find_failed_regions()
        rows = record.get_row_indices(index)[bits.find_failed_rows()]
        if rows.size and not is_failed_region.all():
            regions = np.array(parent.region_indices or range(len(record.packing)))
            jobs.append(
                Job(
                    start=parent.start,
                    stop=parent.stop,
                    estimated_seconds=0,
                    calibration_set_count=0,
                    parent_index=index,
                    row_indices=rows.tolist(),
                    region_indices=regions[~is_failed_region].tolist(),
                )
            )
    return jobs
