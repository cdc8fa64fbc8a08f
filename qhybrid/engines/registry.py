"""The registry of engines, keyed by backend name.

`ENGINE_FACTORIES` is defined in `qhybrid.recipe.backend`, so that a recipe can validate a name.
"""

import pkgutil
import re

from qhybrid.engines.protocol import EngineFactory
from qhybrid.errors import InputError
from qhybrid.recipe.backend import ENGINE_FACTORIES, BackendSpec


def register_engine(name: str, factory: EngineFactory) -> None:
    """Make `name` a backend of `QuantumLayer` and of recipes, in this process.

    Args:
        name: A lowercase identifier.
        factory: Builds an `Engine` from a `CompiledCircuit`.

    Raises:
        InputError: `name` is not a lowercase identifier, or already names a backend.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"Expected a lowercase identifier as the engine name, got {name!r}.")
    if BackendSpec.from_name(name) is not None:
        raise InputError(f"The name {name!r} already identifies a backend. Choose another name.")
    ENGINE_FACTORIES[name] = factory


def unregister_engine(name: str) -> None:
    """Remove the engine `name` from the registry. Existing layers keep their engines.

    Raises:
        KeyError: `name` is not registered.
    """
    del ENGINE_FACTORIES[name]


def get_engine_factory(name: str) -> EngineFactory:
    """Return the factory of the engine `name`, importing its module if necessary.

    Raises:
        KeyError: `name` is not registered.
    """
    factory = ENGINE_FACTORIES[name]
    return pkgutil.resolve_name(factory) if isinstance(factory, str) else factory
