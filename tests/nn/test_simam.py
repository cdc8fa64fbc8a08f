import numpy as np
import torch
from scipy.special import expit

from qhybrid.nn import SimAM


def test_each_channel_matches_published_equations():
    images = np.random.default_rng(0).normal(1, 0.05, size=(2, 3, 5, 4))
    images[1, 2] = 7
    actual = SimAM()(torch.from_numpy(images))
    for index in np.ndindex(2, 3):
        x = images[index]
        inverse_energy = (x - x.mean()) ** 2 / (4 * (x.var() + 1e-4)) + 0.5
        np.testing.assert_allclose(actual[index], x * expit(inverse_energy), rtol=1e-12)
