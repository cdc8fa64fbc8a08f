"""The models, their encoders and their controls. Each model is encoder → quantum layer → head."""

from qhybrid.models.building import build_encoder, build_model, require_compatible_inputs
from qhybrid.models.circuit import choose_circuit
from qhybrid.models.controls import ClassicalControl, find_quantum_layers
from qhybrid.models.filters import is_input_independent
from qhybrid.models.hybrid import Encoder, HybridModel
from qhybrid.models.preprocessing import InputStatistics, Standardize
from qhybrid.models.registry import (
    ModelContext,
    register_encoder,
    register_model,
    unregister_encoder,
    unregister_model,
)
from qhybrid.models.user_module import get_input_dtype, wrap_user_module

__all__ = [
    "ClassicalControl",
    "Encoder",
    "HybridModel",
    "InputStatistics",
    "ModelContext",
    "Standardize",
    "build_encoder",
    "build_model",
    "choose_circuit",
    "find_quantum_layers",
    "get_input_dtype",
    "is_input_independent",
    "register_encoder",
    "register_model",
    "require_compatible_inputs",
    "unregister_encoder",
    "unregister_model",
    "wrap_user_module",
]
