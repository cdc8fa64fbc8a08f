"""In-process tracking of which run produced a module's weights, by a fingerprint of them."""

from torch import nn

from qhybrid.errors import InputError
from qhybrid.recipe import Recipe

type _Fingerprint = tuple[float, ...]

_TRAINED_FINGERPRINTS: set[_Fingerprint] = set()
_TEST_SEED_BY_FINGERPRINT: dict[_Fingerprint, int] = {}


def register_test_seed(model: nn.Module, recipe: Recipe) -> None:
    """Record the seed of the test split that was held out when `recipe` trained `model`."""
    test_seed = recipe.seed if recipe.test_seed is None else recipe.test_seed
    _TEST_SEED_BY_FINGERPRINT[_compute_fingerprint(model)] = test_seed


def inherit_test_seed(recipe: Recipe, module: nn.Module) -> Recipe:
    """Return `recipe` with `test_seed` defaulted to that of the run that trained `module`, if any.

    Any other test split of the same data would contain that run's training samples.
    """
    test_seed = _TEST_SEED_BY_FINGERPRINT.get(_compute_fingerprint(module), recipe.seed)
    if recipe.test_seed is not None or test_seed == recipe.seed:
        return recipe
    return recipe.model_copy(update={"test_seed": test_seed})


def register_trained_module(module: nn.Module) -> None:
    """Record that the current weights of `module` are the result of a run."""
    _TRAINED_FINGERPRINTS.add(_compute_fingerprint(module))


def require_untrained(module: nn.Module) -> None:
    """Raise `InputError` if `module` has trained weights, which would bias a control."""
    if _compute_fingerprint(module) in _TRAINED_FINGERPRINTS:
        raise InputError(
            "This module has the weights of a finished run. Pass a new, untrained module to train "
            "a control."
        )


def _compute_fingerprint(module: nn.Module) -> _Fingerprint:
    weights = (weight for weight in module.parameters() if not nn.parameter.is_lazy(weight))
    return tuple(weight.detach().cpu().abs().double().sum().item() for weight in weights)
