"""The trial of one design: training it as `qhybrid train` does, and counting its gates."""

from qiskit import transpile

from qhybrid.circuits import CircuitFunction, Design
from qhybrid.data import Splits
from qhybrid.devices import Router, load_snapshot
from qhybrid.recipe import SearchRecipe
from qhybrid.tasks import Task
from qhybrid.training import DataRecord, TrainingData, prepare_training, single_threaded_context

# Excluded from the cache key: they do not affect a trial's result, or the data hash covers them.
_SETTINGS_EXCLUDED_FROM_KEY = {"dataset", "data_dir", "device", "controller", "trials", "gate_cost"}


def count_two_qubit_gates(function: CircuitFunction, target: str | None) -> int:
    """Count the two-qubit gates of a transpiled circuit.

    Args:
        function: The circuit, with its parameters and readout.
        target: The device for layout and routing, such as "fake_fez". None means all-to-all
            connectivity.

    Returns:
        The gate count.

    Raises:
        InputError: `target` has no bundled calibration snapshot, or too few usable qubits.
    """
    if target is None:
        circuit = transpile(function.circuit, basis_gates=["u", "cz"], optimization_level=1)
    else:
        circuit = Router(function, load_snapshot(target)).bind(None).circuit
    return int(circuit.num_nonlocal_gates())


def create_trial_task(
    design: Design, recipe: SearchRecipe, data: DataRecord, splits: Splits
) -> Task:
    """Return the task that trains `design`. Its arguments exclude the test split."""
    key_content = {
        "design": str(design),
        "recipe": recipe.dump_for_key(exclude=_SETTINGS_EXCLUDED_FROM_KEY),
        "data": data.sha256,
    }
    return Task(
        key_content, run_trial, (design, recipe, TrainingData.from_splits(splits, data.pixels))
    )


def run_trial(design: Design, recipe: SearchRecipe, data: TrainingData) -> dict[str, float]:
    """Train `design`, and return the values that are cached in the search's `results/`."""
    function = design.function()
    with single_threaded_context():
        trainer = prepare_training(
            recipe.architecture_config, recipe.training_config, data, function=function
        ).trainer
        for _ in range(recipe.epochs):
            trainer.run_epoch()
    return {
        "validation_loss": trainer.selected_epoch.validation_loss,
        "validation_accuracy": trainer.selected_epoch.validation_accuracy,
        "two_qubit_gates": count_two_qubit_gates(function, recipe.target),
    }
