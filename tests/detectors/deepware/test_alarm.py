import numpy as np
import pytest

from detectors.deepware.alarm import HIGHEST, Alarm, Level


def starts(alarm, scores):
    level = Level(alarm)
    return [index for index, score in enumerate(scores) if level.add(score)]


def test_one_high_window_raises_no_alarm():
    assert starts(Alarm(4, 0.6), [1, 0, 0, 0, 1, 0]) == []


def test_one_episode_is_one_alarm():
    assert starts(Alarm(4, 0.6), [1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1]) == [2, 14]


def test_idle_minutes_do_not_dilute_a_runs_score():
    assert Alarm(4).peak(np.array([0] * 5000 + [0.9] * 4 + [0] * 5000)) == pytest.approx(0.9)
    assert Alarm(4).peak(np.array([0.2, 0.4])) == pytest.approx(0.3)


def test_long_benign_runs_full_of_flagged_windows_stay_below_the_threshold():
    seen, unseen = np.random.default_rng(0).beta(1, 2, (2, 30, 6000))
    alarm = Alarm.fit([np.ones(100)], list(seen), span=20, share=0.01)
    assert (unseen >= 0.5).mean() > 0.2
    assert sum(bool(starts(Alarm(20, 0.5), scores)) for scores in unseen) > 20
    assert not any(starts(alarm, scores) for scores in unseen)


def test_a_look_alike_does_not_silence_the_alarm():
    assert Alarm.fit([np.ones(30)], [np.ones(30)], span=20, share=0.01).threshold == HIGHEST


def test_the_span_is_short_enough_for_most_training_ransomware():
    assert Alarm.fit([np.ones(n) for n in (5, 6, 7, 8, 90)], [np.zeros(90)], span=20, share=0.01).span == 6
