"""Formatting the output of `qhybrid submit` and `qhybrid jobs`."""

import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qhybrid.jobs import JobState, SubmissionPlan
from qhybrid.jobs.budget import HEADROOM_DESCRIPTION
from qhybrid.recipe.noise import describe_device_noise
from qhybrid.utils.statistics import compute_wilson_interval


def _format_table(heading: str, rows: Mapping[str, str]) -> str:
    return "\n".join([heading, *(f"  {name:<16}{text}" for name, text in rows.items())])


def format_plan(plan: SubmissionPlan) -> str:
    """Return the table that is shown before the jobs of `plan` are sent."""
    record, instance, time_limits = plan.record, plan.instance, plan.time_limits
    if not time_limits:
        return f"Submission {record.name} has no unsent job. To repeat it, add --again."
    if instance:
        account = (
            f"{instance.name}, {instance.plan} plan ({'free' if instance.is_free else 'PAID'})"
        )
    elif record.is_simulated:
        account = "none: the device is simulated on this computer, and uses no QPU time"
    else:
        account = "unknown: no IBM account was found, so this plan is only an example"
    source = "calibration" if plan.is_live else "bundled calibration snapshot"
    sample_count = record.count_samples(time_limits)
    regions = {region for index in time_limits for region in record.get_packing(index).regions}
    qubit_label = ", ".join(map(str, sorted(min(regions))))
    if len(regions) > 1:
        qubit_label = f"{len(regions)} regions of {len(min(regions))}, in parallel"
    set_count = sum(
        record.get_packing(index).count_rounds(record.count_parameter_sets(index))
        for index in time_limits
    )
    calibration_count = sum(record.jobs[index].calibration_set_count for index in time_limits)
    rows = {
        "Instance": account,
        "Qubits": f"{qubit_label}, from the {source} of {record.calibration.calibrated_at[:10]}",
        "Jobs": str(len(time_limits))
        + (f" of {len(record.jobs)}" if len(time_limits) < len(record.jobs) else ""),
        "Images": f"{sample_count:,}",
        "Parameter sets": f"{set_count:,}, plus {calibration_count:,} for readout calibration",
        "Shots": f"{record.shots:,} for each set",
        "QPU time": f"{plan.estimated_seconds:,.0f} s estimated; stopped at "
        f"{sum(time_limits.values()):,} s (at least {HEADROOM_DESCRIPTION})",
    }
    if record.charge_ratio > 1:
        rows["Charge ratio"] = (
            f"{record.charge_ratio:g} × the formula, as in your recent jobs on {record.backend}; "
            "the estimate includes it"
        )
    if instance:
        remaining_seconds = plan.remaining_seconds
        rows["Remaining quota"] = (
            "no limit in seconds is set"
            if remaining_seconds is None
            else f"{remaining_seconds:,.0f} s"
        )
        if remaining_seconds is not None and plan.reserved_seconds:
            rows["Remaining quota"] += (
                f", less {plan.reserved_seconds:,.0f} s for jobs queued or not yet accounted"
            )
    if forecast := record.forecast:
        lower_bound, upper_bound = compute_wilson_interval(forecast.accuracy, forecast.samples)
        rows["Forecast"] = (
            f"{forecast.accuracy:.1%} accuracy under simulated noise "
            f"({lower_bound:.1%} to {upper_bound:.1%}), "
            f"{forecast.exact_accuracy:.1%} exact, on {forecast.samples:,} validation images"
        )
    else:
        rows["Forecast"] = "none: it needs validation data, and a circuit that can be simulated"
    device_label = describe_device_noise(record.backend, record.noise_scale, record.idle_decay)
    return _format_table(f"Plan for {device_label}", rows)


def format_submission(summary: Mapping[str, Any]) -> str:
    """Return the table for a submission's `summary`, which may include scores."""
    states = ", ".join(f"{count} {state}" for state, count in Counter(summary["states"]).items())
    usage, charged_seconds = (
        f"{summary['estimated_qpu_seconds']:,.0f} s estimated",
        summary["used_qpu_seconds"],
    )
    if summary["simulated"]:
        usage += " for the real device"
    elif charged_seconds is not None:
        usage += f", {charged_seconds:,g} s charged"
        if (unrounded_seconds := summary["unrounded_used_qpu_seconds"]) is not None:
            usage += f" ({unrounded_seconds:,.2f} s before rounding up)"
    rows = {
        "Size": f"{summary['samples']:,} samples, {summary['shots']:,} shots",
        "Jobs": states + (f": {', '.join(summary['jobs'])}" if summary["jobs"] else ""),
        "QPU time": usage,
    }
    if "accuracy" in summary:
        lower_bound, upper_bound = summary["accuracy_interval"]
        rows["Accuracy"] = (
            f"{summary['accuracy']:.2%} on {summary['scored_samples']:,} images (95% interval "
            f"{lower_bound:.1%} to {upper_bound:.1%}); "
            f"{summary['raw_accuracy']:.2%} without readout correction"
        )
    if "exact_accuracy" in summary:
        rows["Exact"] = f"{summary['exact_accuracy']:.2%} on the same images"
    if "agreement" in summary:
        rows["Agreement"] = f"{summary['agreement']:.1%} of predictions match the exact model's"
    directory = Path(summary["folder"])
    if JobState.COLLECTED in summary["states"] and (directory / "results.csv").exists():
        rows["Results"] = f"{directory / 'results.csv'} and .json"
    if any(state.is_pending or state.is_chargeable for state in map(JobState, summary["states"])):
        rows["Next"] = f"qhybrid jobs collect {shlex.quote(str(directory.parent.parent))} --wait"
    suffix = " (simulated)" if summary["simulated"] else ""
    device_label = describe_device_noise(
        summary["backend"], summary.get("noise_scale", 1), "idle_decay" in summary
    )
    heading = f"Submission {summary['submission']} to {device_label}{suffix}"
    return _format_table(f"{heading}, {summary['created'][:10]}", rows)
