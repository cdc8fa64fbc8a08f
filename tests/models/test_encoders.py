import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from qhybrid import train
from qhybrid.models import InputStatistics, Standardize
from qhybrid.models.encoders.pca import PrincipalComponents


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-1e12, 1e12), st.sampled_from([torch.float32, torch.float64]))
def test_float64_features_are_standardized_before_the_cast(offset, model_dtype):
    samples = torch.from_numpy(offset + np.random.default_rng(0).normal(size=(50, 3)))
    stage = Standardize(InputStatistics.from_samples(samples)).half().to(model_dtype)
    expected = StandardScaler().fit_transform((samples - offset).numpy())
    assert stage(samples).dtype == model_dtype and not stage.state_dict()
    np.testing.assert_allclose(stage(samples), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_other_dtypes_are_standardized_in_float32(dtype):
    samples = torch.arange(240).view(10, 1, 4, 6).to(dtype)
    statistics = InputStatistics.from_samples(samples)
    expected = (samples.float() - torch.tensor(statistics.mean)) / torch.tensor(
        statistics.deviation
    )
    assert torch.equal(Standardize(statistics)(samples), expected)


def test_fitted_principal_components_are_not_fitted_again():
    stage, batches = PrincipalComponents(4, 2), torch.randn(2, 20, 4)
    stage.fit(batches[0])
    expected = stage(batches[1])
    stage.fit(batches[1])
    assert torch.equal(stage(batches[1]), expected)


@pytest.mark.parametrize("batch_size", [1, 23])
def test_cnn_encoder_trains_on_a_batch_of_one_single_pixel_image(tmp_path, batch_size):
    labels = np.arange(24) % 2
    data = (labels + np.linspace(0, 0.1, 24)).reshape(-1, 1, 1), labels
    options = {"encoder": "cnn", "channels": "2,2", "qubits": 2, "layers": 1, "epochs": 1}
    splits = {"dataset": data, "validation": data, "test": data}
    run = train(**splits, out=tmp_path, batch_size=batch_size, **options)
    assert np.isfinite(run.result.test.loss)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64])
def test_per_channel_statistics_standardize_each_channel(dtype):
    images = torch.arange(54).view(2, 3, 3, 3).to(dtype)
    means, stds = (1.0, 2.0, 3.0), (2.0, 4.0, 8.0)
    actual = Standardize(InputStatistics((3, 3, 3), means, stds))(images)
    for channel, (mean, std) in enumerate(zip(means, stds, strict=True)):
        assert torch.equal(actual[:, channel], (images[:, channel].float() - mean) / std)
