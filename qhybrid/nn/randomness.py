"""Seeded random streams that do not modify the caller's generators."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from qhybrid.errors import InputError


@contextmanager
def seeded_context(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and restore their states on exit."""
    torch_device = torch.device(device)
    accelerators = [] if torch_device.type == "cpu" else [torch_device]
    with torch.random.fork_rng(accelerators, device_type=torch_device.type):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


class ShotSeeds:
    """The source of a layer's shot seeds: a private stream, or torch's if `seed` is None.

    A deep copy gets a derived seed. Pickling preserves the seed and the generator state.
    """

    def __init__(self, seed: int | None) -> None:
        self.set_seed(seed)

    def set_seed(self, seed: int | None) -> None:
        """Restart the stream from `seed`."""
        self.seed = seed
        self._generator = None if seed is None else np.random.default_rng(seed)

    def spawn_seed(self) -> int | None:
        """Return the next of a fixed sequence of independent seeds. The stream is unchanged."""
        return None if self._generator is None else int(self._generator.spawn(1)[0].integers(2**62))

    def create_generator(self) -> np.random.Generator:
        """Return a new generator, seeded with the next value of the stream."""
        return np.random.default_rng(self._draw_entropy())

    def draw_entropy_tensor(self) -> torch.Tensor:
        """Like `create_generator`, but return the seed as an int64 vector, for a torch operator.

        Raises:
            InputError: There is a `seed`, and `torch.export` is tracing.
        """
        if self._generator is None:
            return torch.randint(2**62, (1,))
        if torch.compiler.is_exporting():
            raise InputError(
                f"Cannot export a layer with seed={self.seed}: every call would repeat the same "
                "shots. Set layer.seed = None."
            )
        return torch.tensor(self._draw_entropy())

    def _draw_entropy(self) -> list[int]:
        if self._generator is None:
            return [int(torch.randint(2**62, ()))]
        seed = int(self._generator.integers(2**62))
        # Every DataLoader worker of every epoch inherits the same generator state.
        worker = torch.utils.data.get_worker_info()
        return [seed] if worker is None else [seed, worker.seed]

    def __deepcopy__(self, memo: dict[int, object]) -> ShotSeeds:
        return ShotSeeds(self.spawn_seed())
