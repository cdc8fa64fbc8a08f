from copy import deepcopy

import torch
from sklearn.datasets import load_iris
from torch import nn

from qhybrid import train
from qhybrid.training.modes import evaluation_mode, find_frozen_modules

DATA = load_iris(return_X_y=True)


def record_modes(module):
    modes = set()
    module.register_forward_hook(lambda module, *_: modes.add(module.training))
    return modes


def test_frozen_submodule_preserves_statistics_and_evaluation_mode_during_training(tmp_path):
    backbone = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout())
    head = nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))
    model = nn.Sequential(backbone.requires_grad_(False).eval(), head)
    expected = deepcopy(backbone.state_dict())
    for name in ("first", "second"):  # The second run starts with every module in evaluation mode.
        frozen_modes, head_modes = record_modes(backbone[2]), record_modes(head[1])
        initial_mean = head[0].running_mean.clone()
        train(model, DATA, out=tmp_path / name, epochs=2)
        torch.testing.assert_close(backbone.state_dict(), expected, rtol=0, atol=0)
        assert (frozen_modes, head_modes) == ({False}, {False, True})
        assert not torch.equal(head[0].running_mean, initial_mean)


def test_submodule_is_frozen_only_if_set_to_evaluation_mode_explicitly():
    normalization, dropout = nn.BatchNorm1d(4, affine=False).eval(), nn.Dropout().eval()
    training_mode_norm = nn.BatchNorm1d(4).requires_grad_(False)
    trainable = nn.Sequential(nn.Dropout(), nn.Linear(4, 3)).eval()
    model = nn.Sequential(normalization, dropout, training_mode_norm, trainable)
    with evaluation_mode(model):
        assert not any(module.training for module in model.modules())
    assert list(find_frozen_modules(model)) == [normalization, dropout]
