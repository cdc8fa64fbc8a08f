"""Validation of the arrays and the module that a caller passes to `train`."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor, nn

from qhybrid.data import DATA_VERSION, LabeledSamples, Splits, build_array_dataset, split_dataset
from qhybrid.errors import InputError
from qhybrid.models import Standardize, get_input_dtype
from qhybrid.models.user_module import has_standardization
from qhybrid.recipe import DataConfig
from qhybrid.training.modes import evaluation_mode
from qhybrid.training.placement import move_samples

_MAX_SCALE_RATIO = 10
_SCALE_SAMPLE_COUNT = 32


def split_arrays(
    arrays: Mapping[str, object],
    config: DataConfig,
    module: nn.Module | None,
    data_version: int = DATA_VERSION,
) -> Splits:
    """Convert a caller's arrays to splits.

    Args:
        arrays: Maps "train", "validation" and "test" to a pair (X, y), or to None.
        config: The settings of the split.
        module: A user-defined module, for which X is cast to its dtype and is not reshaped.
        data_version: The version of the splitter.

    Returns:
        The training, validation and test splits.

    Raises:
        InputError: A value is not a valid pair (X, y), or a split would be empty.
    """
    pairs = {}
    for name, pair in arrays.items():
        if isinstance(pair, tuple | list) and len(pair) == 2:
            pairs[name] = (pair[0], pair[1])
        elif pair is not None:
            raise InputError(f"Expected the {name} data to be a pair (X, y).")
    dataset = build_array_dataset(
        pairs, preserve_shape=module is not None, side=config.source.image_size
    )
    splits = split_dataset(dataset, config, data_version)
    if data_version > 1 and (module is None or has_standardization(module)):
        return splits
    if module is None and splits.train.pixels.dtype != torch.float64:
        return splits
    dtype = torch.float32 if module is None else get_input_dtype(module)
    train, validation, test = (
        LabeledSamples(split.pixels.to(dtype), split.labels)
        for split in (splits.train, splits.validation, splits.test)
    )
    return replace(splits, train=train, validation=validation, test=test)


@torch.no_grad()
def require_logits(model: nn.Module, train_samples: Tensor, class_count: int) -> None:
    """Run `model` on two samples, which also initializes any lazy layers.

    Raises:
        InputError: `model` has no trainable weights, raises, or does not return (2, class_count).
    """
    batch = train_samples[:2].clone()
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError("The module has no trainable weights.")
    try:
        with evaluation_mode(model.cpu()):
            logits = model(batch)
    except (RuntimeError, ValueError) as error:
        shape = tuple(batch.shape)
        raise InputError(f"The module failed on a batch of shape {shape}: {error}") from error
    if (shape := tuple(getattr(logits, "shape", ()))) != (2, class_count):
        raise InputError(
            f"Expected the module to return a logit for each of {class_count} classes, "
            f"(2, {class_count}) for two samples; got {shape}."
        )


@torch.no_grad()
def check_image_scale(module: nn.Module, images: Tensor) -> None:
    """Raise `InputError` if the `Standardize` stage of `module` expects another pixel range."""
    if images.ndim != 4 or not has_standardization(module):
        return

    def check_standardized_scale(stage: nn.Module, _: object, standardized: Tensor) -> None:
        scale_ratio = standardized.std().item()
        if scale_ratio > _MAX_SCALE_RATIO or 0 < scale_ratio < 1 / _MAX_SCALE_RATIO:
            raise InputError(
                f"These images have {scale_ratio:.3g} times the standard deviation of those that "
                "the model was trained on, so their pixel range differs. Convert them to that "
                "range, or train a new model."
            )

    with ExitStack() as hook_stack, evaluation_mode(module):
        for stage in module.modules():
            if isinstance(stage, Standardize):
                hook_stack.enter_context(stage.register_forward_hook(check_standardized_scale))
        subset = images[:: max(1, len(images) // _SCALE_SAMPLE_COUNT)].clone()
        module(move_samples(subset, str(next(module.parameters()).device)))
