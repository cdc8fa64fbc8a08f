"""The training and evaluation modes of a module's submodules."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[nn.Module]:
    """Put `module` in evaluation mode, and restore the mode of each submodule on exit."""
    modes = [(submodule, submodule.training) for submodule in module.modules()]
    try:
        yield module.eval()
    finally:
        for submodule, is_training in modes:
            submodule.training = is_training


def find_frozen_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost submodules that must stay in evaluation mode during training.

    A frozen submodule is in evaluation mode and has no trainable parameter. One without parameters,
    such as `Dropout`, is frozen only if its parent is in training mode: otherwise its mode is the
    result of `eval()` on a trainable parent.
    """
    for child in module.children():
        requires_grad_flags = [parameter.requires_grad for parameter in child.parameters()]
        if (
            not child.training
            and not any(requires_grad_flags)
            and (requires_grad_flags or module.training)
        ):
            yield child
        else:
            yield from find_frozen_modules(child)
