"""Overriding the outputs of quantum layers, for example with the results of a device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, nn

type Executor = Callable[[Tensor, Tensor], Tensor]
"""Maps a layer's inputs (rows, inputs) and weights (weights,) to its outputs (rows, outputs)."""

_executors: ContextVar[Mapping[nn.Module, Executor]] = ContextVar("executors")
# One entry for each active override in any thread. `torch.compile` cannot trace a `ContextVar`, so
# layers read it only while this list is not empty.
_active_overrides: list[None] = []


@contextmanager
def override_executors(executors: Mapping[nn.Module, Executor]) -> Iterator[None]:
    """Within the block, each layer in `executors` calls its executor instead of its engine.

    The override applies to the current thread or asyncio task only, and modifies no layer. Blocks
    may be nested. A layer still validates and flattens its inputs and reshapes the outputs, and
    gradients are those that autograd computes for the executor.
    """
    _active_overrides.append(None)
    try:
        with _executors.set({**_executors.get({}), **executors}):
            yield
    finally:
        _active_overrides.pop()


def get_executor(layer: nn.Module) -> Executor | None:
    """Return the executor that overrides `layer` in the current context, or None."""
    return _executors.get({}).get(layer) if _active_overrides else None
