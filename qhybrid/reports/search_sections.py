"""Report sections of a search: its progress, and its Pareto front of accuracy against cost."""

from typing import TYPE_CHECKING

import numpy as np

from qhybrid.reports.page import PageSection, Plot
from qhybrid.reports.table import Table, format_percent
from qhybrid.search import Search

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def build_search_sections(search: Search, title_suffix: str = "") -> list[PageSection]:
    """Return the figure and the table of `search`, or a paragraph if it has no finished trial."""
    if not search.record.trials:
        return [f"The search{title_suffix} has no finished trial yet."]
    return [_plot_progress(search, title_suffix), _build_front_table(search, title_suffix)]


def _plot_progress(search: Search, title_suffix: str) -> Plot:
    trials = search.record.trials

    def draw_figure(figure: Figure) -> None:
        reward_axes, front_axes = figure.subplots(1, 2)
        trial_numbers, rewards = (
            [trial.number for trial in trials],
            [trial.reward for trial in trials],
        )
        reward_axes.plot(trial_numbers, rewards, ".", color="0.6", label="trial")
        reward_axes.step(
            trial_numbers, np.maximum.accumulate(rewards), where="post", label="best so far"
        )
        reward_axes.set(xlabel="trial", ylabel="reward")
        for series, style, color, label in (
            (trials, ".", "0.6", "trial"),
            (search.front, "o-", "C0", "Pareto front"),
        ):
            points = [(trial.two_qubit_gates, 100 * trial.validation_accuracy) for trial in series]
            front_axes.plot(
                *np.transpose(points), style, color=color, label=label, drawstyle="steps-post"
            )
        front_axes.set(xlabel=format_cost_label(search), ylabel="validation accuracy, %")
        for axes in (reward_axes, front_axes):
            axes.locator_params("x", integer=True, min_n_ticks=1)
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    return Plot(f"Search progress{title_suffix}", draw_figure, (7, 2.8))


def _build_front_table(search: Search, title_suffix: str) -> Table:
    record, best_trial = search.record, search.best
    rows = [
        [
            f"{trial.number} (best reward)" if trial == best_trial else str(trial.number),
            str(trial.two_qubit_gates),
            format_percent(trial.validation_accuracy),
            f"{trial.validation_loss:.4f}",
            f"{trial.reward:.4f}",
        ]
        for trial in dict.fromkeys([*search.front, best_trial])
    ]
    note = (
        f"{len(record.trials)} trials of {record.recipe.epochs} epochs by the "
        f"{record.recipe.controller} controller. The designs were selected by these scores on "
        f"{record.data.validation_samples:,} validation samples, so the scores are optimistic."
    )
    header = ["trial", format_cost_label(search), "validation accuracy, %", "validation loss"]
    return Table(f"Front{title_suffix}", [*header, "reward"], rows, note)


def format_cost_label(search: Search) -> str:
    """Return a phrase that states what `Trial.two_qubit_gates` counts in `search`."""
    target = search.record.recipe.target
    return f"two-qubit gates on {target}" if target else "two-qubit gates before routing"
