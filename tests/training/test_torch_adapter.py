import torch
from torch.testing import assert_close

from qhybrid.training import torch_adapter


def test_private_functions_equal_public_equivalents():
    torch.manual_seed(0)
    weights = [torch.randn(3, 4), torch.randn(5)]
    expected = [weight.clone().requires_grad_() for weight in weights]
    optimizer = torch.optim.Adam(expected, lr=0.1, fused=True)
    moments = [[torch.zeros_like(weight) for weight in weights] for _ in range(2)]
    for step_count in torch.arange(1.0, 4.0):
        gradients = [torch.randn_like(weight) for weight in weights]
        torch_adapter.apply_adam_update(weights, gradients, *moments, step_count, lr=0.1)
        for weight, gradient in zip(expected, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()
    assert_close(weights, expected, rtol=0, atol=0)

    assert torch_adapter.compute_total_norm(weights) == torch.nn.utils.get_total_norm(weights)
    scaled = [0.3 * weight for weight in weights]
    assert_close(torch_adapter.scale_tensors(weights, 0.3), scaled)
    torch_adapter.scale_tensors_in_place(weights, 0.3)
    assert_close(weights, scaled)
