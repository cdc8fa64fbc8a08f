"""Device noise and shot noise on the outputs of a network's circuits, during training."""

from contextlib import ExitStack

from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.models import ClassicalControl
from qhybrid.nn import DeviceNoise, QuantumLayer
from qhybrid.recipe import TrainingConfig


class NoisyNetwork(nn.Module):
    """Run `network` with `DeviceNoise` after each circuit. `network` alone remains noiseless.

    A classical control receives the same noise, which regularizes, so that it differs from its
    model only in the circuit.

    Raises:
        InputError: `network` has no `QuantumLayer` and no `ClassicalControl`.
    """

    def __init__(self, network: nn.Module, config: TrainingConfig) -> None:
        super().__init__()
        layers = [
            module
            for module in network.modules()
            if isinstance(module, QuantumLayer | ClassicalControl)
        ]
        if not layers:
            raise InputError("The model has no QuantumLayer, so target and shots do not apply.")
        noise_by_function = {
            function: DeviceNoise(function, config.target, config.shots, config.noise_scale)
            for function in dict.fromkeys(layer.function for layer in layers)
        }
        self.network = network
        self.noise_modules = list(noise_by_function.values())
        self._registered = nn.ModuleList(self.noise_modules).to(config.device)
        self._noise_by_layer: dict[nn.Module, nn.Module] = {
            layer: noise_by_function[layer.function] for layer in layers
        }

    def forward(self, inputs: Tensor) -> Tensor:
        """Return `network(inputs)`, with noise added by temporary forward hooks."""
        with ExitStack() as hook_stack:
            for layer in self._noise_by_layer:
                hook_stack.enter_context(layer.register_forward_hook(self._add_noise))
            return self.network(inputs)

    def _add_noise(self, layer: nn.Module, _: object, outputs: Tensor) -> Tensor:
        return self._noise_by_layer[layer](outputs)
