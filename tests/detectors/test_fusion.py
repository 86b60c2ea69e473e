import numpy as np
from scipy.special import expit

from detectors.fusion import Fusion


def synthetic(count, seed):
    """One overconfident detector, one timid one, and one that guesses."""
    random = np.random.default_rng(seed)
    positive = random.random(count) < 0.3
    signal = (2 * positive[:, None] - 1) * [1, 1, 0] + random.normal(0, 1.5, (count, 3))
    return expit(signal * [2, 0.2, 1]), positive


def test_the_fusion_is_calibrated_on_new_samples_and_beats_each_detector():
    fusion, (scores, positive) = Fusion.fit(*synthetic(2000, 0)), synthetic(20_000, 1)
    fused = fusion.probability(scores)
    for low in np.arange(0, 1, 0.2):
        within = (low <= fused) & (fused < low + 0.2)
        assert abs(fused[within].mean() - positive[within].mean()) < 0.05
    assert np.mean((fused - positive) ** 2) < np.mean((scores - positive[:, None]) ** 2, axis=0).min()
    assert fusion.weights[2] < 0.1


def test_a_handful_of_samples_gives_no_certainty():
    fusion = Fusion.fit(np.array([[1.0], [1.0], [0.0], [0.0]]), np.array([True, True, False, False]))
    assert 0.7 < fusion.probability(np.array([1.0])) < 0.8
