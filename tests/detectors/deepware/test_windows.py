import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.deepware.windows import Roller, Rolling, Windows, fit_rolling
from detectors.errors import DataError

ROLLING = Rolling(step=0.01, length=10, hop=5)


def rows(ticks, missing=()):
    values = np.ones((len(ticks), 2))
    values[list(missing), 1] = np.nan
    return ROLLING.rows(np.array(ticks, dtype=float) / 100, values)


def test_windows_overlap_by_half():
    assert rows(range(24)).tolist() == [list(range(start, start + 10)) for start in (0, 5, 10)]


def test_jitter_changes_no_window():
    jittered = np.arange(24) + np.random.default_rng(0).uniform(-0.24, 0.24, 24)
    assert rows(jittered).tolist() == rows(range(24)).tolist()


@pytest.mark.parametrize("readings", [0, 1, 9])
def test_a_trace_shorter_than_a_window_has_none(readings):
    assert rows(range(readings)).shape == (0, 10)


def test_a_window_steps_over_an_empty_cell():
    assert rows(range(11), missing=[3]).tolist() == [[0, 1, 2, 4, 5, 6, 7, 8, 9, 10]]


def test_a_late_reading_is_left_out_as_it_may_count_several_steps():
    assert rows([0, 1, 2, *range(4, 12)]).tolist() == [[0, 1, 2, 4, 5, 6, 7, 8, 9, 10]]


def test_no_window_reaches_across_a_gap():
    assert rows([*range(14), *range(100, 112)]).tolist() == [list(range(10)), list(range(15, 25))]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from([1, 1, 1, 1, 1, 1, 0.3, 1.4, 2, 4, 30]), max_size=60),
    st.sets(st.integers(0, 59)),
    st.integers(2, 6),
    st.integers(1, 6),
)
def test_live_windows_are_those_of_the_whole_trace(intervals, missing, length, hop):
    rolling, time = Rolling(1.0, length, min(hop, length)), np.cumsum(intervals)
    values = np.array([np.nan if row in missing else row for row in range(len(time))]).reshape(-1, 1)
    roller = Roller(rolling)
    live = [roller.add(*reading) for reading in zip(time, values, strict=True)]
    assert [w[:, 0].tolist() for w in live if w is not None] == rolling.rows(time, values).tolist()


def test_the_step_is_learned_from_jittered_times(traces):
    rolling = fit_rolling(traces(), 20, 0.75)
    assert (rolling.step, rolling.length, rolling.hop) == (pytest.approx(0.01, rel=0.02), 20, 5)


def test_no_window_joins_two_samples(traces):
    windows = Windows.of(traces(samples=2, readings=17), ROLLING)
    assert windows.rows[:, 0].tolist() == [0, 5, 17, 22]
    assert windows.positive.tolist() == [False, False, True, True]


def test_traces_at_different_steps_are_not_mixed(traces):
    table = traces()
    table.time[:120] *= 10
    with pytest.raises(DataError, match=r"'synthetic-0-0' has a reading every (99|100).* ms"):
        fit_rolling(table, 10, 0.5)


@pytest.mark.parametrize(
    ("cells", "value", "message"),
    [
        (np.s_[:, 1], np.nan, "'branches' has no readings"),
        (np.s_[130, 1], -1, "'synthetic-0-1' has a negative count of 'branches'"),
        (np.s_[120:, 1], np.nan, "no ransomware sample has the 10 whole readings"),
    ],
)
def test_unusable_training_traces_are_refused_with_the_cause(traces, cells, value, message):
    table = traces(samples=2)
    table.values[cells] = value
    with pytest.raises(DataError, match=message):
        fit_rolling(table, 10, 0.5)


def test_a_table_of_short_traces_is_refused(traces):
    with pytest.raises(DataError, match="set the parameter window lower"):
        fit_rolling(traces(readings=4), 10, 0.5)
