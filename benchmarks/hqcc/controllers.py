"""Compare the controllers on real images, with equal trial counts.

    python benchmarks/hqcc/controllers.py [--data-dir DIR] [--out DIR]

Trials are short runs on Fashion-MNIST, and the reward is the negative validation loss. For a given
seed, all controllers use the same images and initial weights. A repeated command resumes.
"""

import argparse
from pathlib import Path

import numpy as np

from qhybrid.search import search
from qhybrid.tasks import count_available_cores

SETTINGS = {"dataset": "fashion-mnist", "train_size": 600, "epochs": 6, "batch_size": 32}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/hqcc-controllers"))
    parser.add_argument("--workers", type=int, default=count_available_cores())
    options = parser.parse_args()

    print("| controller | lowest loss, by seed | mean of the second half, by seed |\n|---|---|---|")
    for controller in ("lstm", "mlp", "random"):
        losses = []
        for seed in range(11, 11 + options.seeds):
            result = search(
                options.out / f"{controller}-{seed}",
                workers=options.workers,
                controller=controller,
                trials=options.trials,
                seed=seed,
                data_dir=options.data_dir,
                **SETTINGS,
            )
            losses.append([trial.validation_loss for trial in result.record.trials])
        columns = (
            np.min(losses, axis=1),
            np.mean(np.array(losses)[:, options.trials // 2 :], axis=1),
        )
        cells = (", ".join(f"{loss:.3f}" for loss in column) for column in columns)
        print(f"| `{controller}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
