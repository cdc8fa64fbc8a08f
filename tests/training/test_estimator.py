import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from qhybrid import HybridClassifier, InputError


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(HybridClassifier(epochs=4, layers=1), on_fail=None)
    assert len(results) > 50
    assert [result for result in results if result["status"] == "failed"] == []


def test_parallel_grid_search_equals_serial_grid_search():
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(PCA(3), HybridClassifier(epochs=8, qubits=3, random_state=0))
    grid = {"hybridclassifier__control": [None, "classical"]}
    serial, parallel = (
        GridSearchCV(pipeline, grid, cv=2, n_jobs=job_count, scoring="neg_log_loss").fit(x, y)
        for job_count in (1, 2)
    )
    np.testing.assert_array_equal(
        *(search.cv_results_["mean_test_score"] for search in (serial, parallel))
    )
    assert np.mean(parallel.predict(x) == y) > 0.9


def test_image_arrays_and_flattened_rows_have_equal_probabilities():
    digits = load_digits(n_class=3)
    options = {"model": "hqcc", "epochs": 1, "settings": {"channels": "2,2"}, "random_state": 0}
    image_classifier = HybridClassifier(**options).fit(digits.images, digits.target)
    row_classifier = HybridClassifier(image_shape=(8, 8), **options).fit(digits.data, digits.target)
    np.testing.assert_array_equal(
        image_classifier.predict_proba(digits.images), row_classifier.predict_proba(digits.data)
    )
    with pytest.raises(InputError, match="needs images"):
        HybridClassifier(**options).fit(digits.data, digits.target)


@pytest.mark.parametrize("seed", range(3))
def test_default_encoder_does_not_saturate_on_many_correlated_features(seed):
    generator = np.random.default_rng(seed)
    factors = generator.normal(size=(400, 3))
    x = factors @ generator.normal(size=(3, 2000)) + 0.3 * generator.normal(size=(400, 2000))
    y = factors[:, 0] + 0.5 * generator.normal(size=400) > 0
    classifier = HybridClassifier(epochs=5, random_state=seed).fit(x[:300], y[:300])
    angles = classifier.model_.encoder(torch.from_numpy(x))
    assert (angles.abs() > 3.1).double().mean() < 0.05
    assert roc_auc_score(y[300:], classifier.predict_proba(x[300:])[:, 1]) > 0.85


def test_collapsed_fit_issues_convergence_warning():
    classifier = HybridClassifier(epochs=3, qubits=3, layers=1, lr=1, random_state=0)
    with pytest.warns(ConvergenceWarning, match="saturated.*lr below 1"):
        classifier.fit(*load_digits(n_class=4, return_X_y=True))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_large_offset_preserves_feature_precision(dtype):
    y = np.arange(120) % 2
    x = (1_700_000_000_000 + 40 * y + np.arange(120) % 7).astype(dtype)[:, None]
    assert HybridClassifier(epochs=8, qubits=2, layers=1, random_state=0).fit(x, y).score(x, y) == 1


@pytest.mark.parametrize("settings", [{"shots": 32}, {"shots": 4, "keep": "last"}])
def test_shots_setting_trains_under_shot_noise(settings):
    x, y = load_iris(return_X_y=True)
    options = {"epochs": 10, "qubits": 3, "layers": 1, "random_state": 0}
    noisy_classifier = HybridClassifier(settings=settings, **options).fit(x, y)
    assert noisy_classifier.score(x, y) > 0.8
    assert noisy_classifier.loss_curve_ != HybridClassifier(**options).fit(x, y).loss_curve_


@pytest.mark.parametrize(
    "settings", [{"keep": "best"}, {"label_column": "y"}, {"image_size": 8}, {"train_size": 9}]
)
def test_setting_without_effect_is_rejected(settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} = .* does not apply"):
        HybridClassifier(settings=settings).fit(*load_iris(return_X_y=True))
