"""The progress messages and the result of `qhybrid search`."""

import shlex
from typing import Any

from qhybrid.cli.output import ConsoleReporter, print_status
from qhybrid.cli.training_reporter import describe_data
from qhybrid.search import Search, SearchStarted, Trial, TrialSaved, TrialSchema
from qhybrid.utils.events import Event


class SearchReporter(ConsoleReporter):
    """An observer that prints the description of a search, and a line for each trial."""

    def __call__(self, event: Event) -> None:
        match event:
            case SearchStarted(search):
                self._report_start(search)
            case TrialSaved(search):
                self._report_trial(search)
            case _:
                super().__call__(event)

    def _report_start(self, search: Search) -> None:
        recipe, completed_count = search.record.recipe, len(search.record.trials)
        print_status(describe_data(recipe, search.record.data))
        print_status(
            f"{recipe.controller} controller: {recipe.trials} trials of {recipe.epochs} epochs, "
            f"with {recipe.qubits} qubits and {recipe.layers} layers"
        )
        if completed_count:
            print_status(f"Resuming {search.path} after trial {completed_count}")
        else:
            print_status(f"Saving to {search.path}")
        self.show_bar("Searching", completed_count, recipe.trials)

    def _report_trial(self, search: Search) -> None:
        trial, trial_count = search.record.trials[-1], search.record.recipe.trials
        counter = f"{trial.number:>{len(str(trial_count))}}/{trial_count}"
        best_marker = "  best so far" if search.best is trial else ""
        print_status(f"Trial {counter}  {_format_trial_scores(trial)}{best_marker}")
        self.show_bar("Searching", trial.number, trial_count)


def build_search_json(search: Search) -> dict[str, Any]:
    """Return the object that `qhybrid search --json` prints."""
    return {
        "search": search.path,
        "best_circuit": search.best_circuit,
        "best_trial": search.best.number,
        "train_command": _format_train_command(search),
        "front": [
            TrialSchema.from_record(trial).model_dump()
            | {"circuit": search.get_front_circuit_path(trial)}
            for trial in search.front
        ],
        "trials": [TrialSchema.from_record(trial).model_dump() for trial in search.record.trials],
    }


def format_search_summary(search: Search) -> str:
    """Return the Pareto front, the best trial, and the command that retrains its design."""
    recipe, completed_count = search.record.recipe, len(search.record.trials)
    routing = f"on {recipe.target}" if recipe.target else "before routing"
    lines = []
    if completed_count < recipe.trials:
        lines.append(f"Stopped after {completed_count} trials: no new design could be sampled.")
    lines += [
        f"The Pareto front of validation accuracy against two-qubit gates {routing}:",
        *(
            f"  {_format_trial_scores(trial)}  {search.get_front_circuit_path(trial)}"
            for trial in search.front
        ),
        f"The highest reward, from trial {search.best.number} of {completed_count}:",
        f"  {_format_trial_scores(search.best)}  {search.best_circuit}",
        "The designs were selected by these scores, so the scores are optimistic. For a test "
        "score, retrain the best design:",
        f"  {_format_train_command(search)}",
    ]
    return "\n".join(lines)


def _format_train_command(search: Search) -> str:
    """Return the shell command that trains the best design with the settings of its trial."""
    arguments = ["qhybrid", "train"]
    settings = search.record.recipe.get_trial_settings() | {"circuit": search.best_circuit}
    for name, value in settings.items():
        option = name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{option}" if value else f"--no-{option}")
        else:
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            arguments += [f"--{option}", text]
    return shlex.join(arguments)


def _format_trial_scores(trial: Trial) -> str:
    return (
        f"loss {trial.validation_loss:.4f}  accuracy {trial.validation_accuracy:7.2%}  "
        f"{trial.two_qubit_gates:3} two-qubit gates"
    )
