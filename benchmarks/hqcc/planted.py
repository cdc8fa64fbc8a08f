"""Compare the controllers on a reward whose best design is known.

    python benchmarks/hqcc/planted.py [--trials 1000] [--seeds 3]

The reward is the fraction of a design's 135 decisions that match a target design, so its maximum
is 1. The loop is that of `qhybrid search`, which skips input-independent and duplicate designs.
"""

import argparse

import numpy as np
import torch

from qhybrid.circuits import Design
from qhybrid.search import Controller, explore_designs

QUBIT_COUNT, LAYER_COUNT = 9, 5


def collect_rewards(policy_name: str, seed: int, trial_count: int) -> list[float]:
    target_layers = np.array(
        Controller("random", QUBIT_COUNT, LAYER_COUNT, 1000 + seed).propose_design().design.layers
    )

    def start_trial(design: Design):
        return lambda: float((np.array(design.layers) == target_layers).mean())

    return [
        reward
        for _, reward in explore_designs(
            Controller(policy_name, QUBIT_COUNT, LAYER_COUNT, seed), trial_count, start_trial
        )
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)

    print("| controller | best reward, by seed | mean of the last 100 |\n|---|---|---|")
    for policy_name in ("lstm", "mlp", "random"):
        rewards = np.array(
            [collect_rewards(policy_name, seed, options.trials) for seed in range(options.seeds)]
        )
        best_rewards = ", ".join(f"{reward:.3f}" for reward in rewards.max(axis=1))
        print(f"| `{policy_name}` | {best_rewards} | {rewards[:, -100:].mean():.3f} |", flush=True)


if __name__ == "__main__":
    main()
