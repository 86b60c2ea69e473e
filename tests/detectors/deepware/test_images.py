import numpy as np
import pytest

from detectors.deepware.images import PaperImage, TunedImage
from detectors.deepware.ordering import chain, order_events, warping_distances
from detectors.deepware.windows import Rolling, Windows


@pytest.fixture
def windows(traces):
    return Windows.of(traces(), Rolling(0.01, 10, 5))


def test_warping_distance_follows_the_textbook_recurrence():
    first, second = np.random.default_rng(0).random((2, 3, 15))
    best = np.full((16, 16, 3), np.inf)
    best[0, 0] = 0
    for i, j in np.ndindex(15, 15):
        before = np.min([best[i, j], best[i, j + 1], best[i + 1, j]], axis=0)
        best[i + 1, j + 1] = before + abs(first[:, i] - second[:, j])
    assert warping_distances(first, second) == pytest.approx(best[-1, -1])


def test_the_papers_distances_give_the_papers_order():
    events = np.array(["instructions", "cache-references", "cache-misses", "branches", "branch-misses"])
    table_2 = np.zeros((5, 5))
    table_2[np.triu_indices(5, 1)] = [5.63, 4.72, 3.2, 7.17, 5.98, 5.22, 4.94, 4.87, 7.58, 4.607]
    order = events[chain(table_2 + table_2.T)].tolist()
    assert order == ["instructions", "branches", "branch-misses", "cache-references", "cache-misses"]


def test_an_event_and_its_delayed_copy_become_neighbours():
    first, other = np.random.default_rng(0).random((2, 3000))
    values = np.column_stack([first, other, np.zeros(3000), 1000 * np.roll(first, 2)])
    assert set(order_events(values)[:2]) == {0, 3}
    assert order_events(values[:, :1]).tolist() == [0]


def test_the_papers_image_has_a_blank_row_above_each_scaled_event(windows):
    images = PaperImage.fit(windows, np.array([2, 0, 1, 3]))(windows.readings())
    misses = windows.readings()[..., 2]
    assert images.shape == (len(windows), 8, 10)
    assert not images[:, ::2].any()
    assert images[:, 1] == pytest.approx((misses - misses.min()) / np.ptp(misses), abs=1e-6)


def test_the_papers_image_clips_new_extremes_and_ignores_an_event_that_never_varied(windows):
    image = PaperImage.fit(windows, np.arange(4))(np.full((10, 4), 1e30))
    assert image[1::2, 0].tolist() == [1, 1, 1, 0]


def test_the_tuned_image_has_statistics_of_each_logarithm_and_ratio(windows):
    ramp = np.arange(10.0)
    window = np.expm1(np.column_stack([ramp[::-1], np.full(10, 2), ramp, np.zeros(10)]))
    image = TunedImage.fit(windows, np.arange(4))(window)
    assert image.shape == (4 + 6, 13)
    assert image[0, :11] == pytest.approx([0, 2, 3, 4, 6, 8, 9, 4.5, 8, 1, 1])
    trend, spread = image[0, 11:]
    assert -trend == pytest.approx(spread) and spread > 0
    assert image[4, 7] == pytest.approx(4.5 - 2)
