"""Engines, which compute a compiled circuit's outputs and gradients on torch tensors.

`runner.CircuitRunner` combines an engine with the shot and parameter-shift wrappers. Importing
this package imports neither torch nor numba, which a simulated job does not need.
"""

from qhybrid.engines.protocol import Capabilities, Engine, EngineFactory
from qhybrid.engines.registry import get_engine_factory, register_engine, unregister_engine

__all__ = [
    "Capabilities",
    "Engine",
    "EngineFactory",
    "get_engine_factory",
    "register_engine",
    "unregister_engine",
]
