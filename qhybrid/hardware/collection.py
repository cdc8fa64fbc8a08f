"""Collecting a submission's outputs, and scoring them with the model of its run."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.errors import InputError, QhybridError
from qhybrid.hardware.partition import ModelPartition
from qhybrid.jobs import JobState, Ledger, SubmissionResult, collect_results, schema, submissions
from qhybrid.training import Run, RunDirectory, load_run
from qhybrid.utils.events import EventCallback, emit_warnings
from qhybrid.utils.statistics import compute_wilson_interval


@dataclass(frozen=True, eq=False)
class SubmissionOutcome:
    """The current results of a submission.

    Attributes:
        result: The raw, corrected and exact outputs, with NaN for missing samples.
        scores: Accuracies as fractions. Empty for a standalone layer, before any job has finished,
            and for a run of a custom module that was not passed as `model`.
    """

    result: SubmissionResult
    scores: dict[str, Any]

    @classmethod
    def from_ledger(cls, ledger: Ledger, run: Run | None = None) -> SubmissionOutcome:
        """Decode the collected jobs of `ledger`, and write `results.csv` and `results.json`.

        Args:
            ledger: The submission.
            run: The run that scores it. By default, it is loaded from the ledger's directory.

        Returns:
            The outcome. If the run cannot score it, `problems` has the reason.
        """
        result = SubmissionResult.from_ledger(ledger)
        scores: dict[str, Any] = {}
        columns: dict[str, list] = {}
        if result.has_result.any() and "model" in ledger.record.details:
            try:
                if run or RunDirectory(ledger.run_directory).read_record().circuit:
                    scores, columns = _score_outputs(result, run or load_run(ledger.run_directory))
                elif (ledger.path / "results.json").exists():  # Preserve its scores.
                    return cls(result, {})
            except InputError as error:  # Return the outputs, and overwrite no file.
                result.problems.append(str(error))
                return cls(result, {})
        if JobState.COLLECTED in ledger.states:
            result.save(scores, columns)
        return cls(result, scores)

    @property
    def outputs(self) -> Tensor:
        """The corrected outputs, with the shape and dtype of `layer(inputs)`.

        Raises:
            QhybridError: A sample has no result.
        """
        record, has_result = self.result.ledger.record, self.result.has_result
        if not has_result.all():
            hint = " ".join(self.problems) or "Call collect to wait for the remaining jobs."
            raise QhybridError(
                f"{has_result.sum()} of {len(has_result)} samples have results. {hint}"
            )
        details: dict[str, Any] = record.details
        dtype = getattr(torch, details.get("dtype", "float32"))
        outputs = torch.tensor(self.result.corrected, dtype=dtype)
        return outputs.reshape(*details.get("shape", [-1]), *record.measurement.shape)

    @property
    def jobs(self) -> list[str]:
        """The IDs of the jobs that were accepted."""
        return self.result.ledger.record.job_ids

    @property
    def samples(self) -> int:
        """The number of samples."""
        return self.result.ledger.record.sample_count

    @property
    def shots(self) -> int:
        """The number of shots for each parameter set."""
        return self.result.ledger.record.shots

    @property
    def estimated_qpu_seconds(self) -> float:
        """The expected charge for all jobs."""
        return self.result.ledger.record.estimated_seconds

    @property
    def problems(self) -> list[str]:
        """Messages about results that will remain missing without user action."""
        return self.result.problems

    def build_summary(self) -> dict[str, Any]:
        """Return the JSON object that the commands print with `--json`."""
        return self.result.build_summary() | self.scores


def collect(
    run: str | os.PathLike[str],
    submission: str | None = None,
    *,
    model: nn.Module | None = None,
    wait: bool = True,
    observer: EventCallback = emit_warnings,
) -> SubmissionOutcome:
    """Download the results of a submission. No job is sent.

    Args:
        run: The directory of a run, or the `out` of a layer's submission.
        submission: The submission's name. By default, the most recently requested one.
        model: A new instance of the run's custom module, which is needed for scores.
        wait: Whether to poll until no job is pending. If False, only finished jobs are returned.
        observer: Receives status messages and progress.

    Returns:
        The outputs and, for a run, the scores.

    Raises:
        InputError: `run` has no submission, or none called `submission`.
    """
    if submission is None and (ledgers := submissions(Path(run))):
        submission = ledgers[-1].path.name
    loaded_run = None if model is None else load_run(run, model=model)
    return SubmissionOutcome.from_ledger(
        collect_results(Path(run), submission, wait=wait, observer=observer)[0], loaded_run
    )


def _score_outputs(result: SubmissionResult, run: Run) -> tuple[dict[str, Any], dict[str, list]]:
    """Return the scores and CSV columns for the raw, corrected and exact outputs."""
    ledger, has_result = result.ledger, result.has_result
    partition = ModelPartition(run.model)
    if partition.hash_weights() != ledger.record.details["model"]:
        raise InputError(
            f"The weights in {ledger.run_directory} differ from those that {ledger.path} was "
            "submitted with. Move that directory, which holds the measured bits, back to its run."
        )
    keys = schema.FEATURES_KEY, schema.LABELS_KEY, schema.SOURCES_KEY
    features, labels, sources = map(ledger.read_array, keys)
    assert features is not None and labels is not None and sources is not None
    is_scored = has_result & (labels >= 0)
    scores: dict[str, Any] = {"scored_samples": int(is_scored.sum())}

    def get_class_names(indices: np.ndarray) -> list[str | None]:
        return [run.classes[index] if index >= 0 else None for index in indices]

    columns: dict[str, list] = {"source": sources.tolist(), "label": get_class_names(labels)}
    predictions = {}
    for prefix, outputs in (("", result.corrected), ("raw_", result.raw), ("exact_", result.exact)):
        if outputs is None:
            continue
        probabilities = (
            partition.compute_logits(torch.from_numpy(features), np.nan_to_num(outputs))
            .softmax(1)
            .numpy()
        )
        predictions[prefix] = np.where(has_result, probabilities.argmax(1), -1)
        columns[f"{prefix}prediction"] = get_class_names(predictions[prefix])
        if not prefix:
            max_probabilities = probabilities.max(1).tolist()
            columns["probability"] = [
                probability if is_valid else None
                for probability, is_valid in zip(max_probabilities, has_result, strict=True)
            ]
        if is_scored.any():
            accuracy = scores[f"{prefix}accuracy"] = float(
                (predictions[prefix] == labels)[is_scored].mean()
            )
            scores[f"{prefix}accuracy_interval"] = compute_wilson_interval(
                accuracy, scores["scored_samples"]
            )
    if "exact_" in predictions:
        scores["agreement"] = float((predictions[""] == predictions["exact_"])[has_result].mean())
    return scores, columns
