import pytest

from harness.metrics.detection import DetectionCounts, find_alarm_times


def test_an_alarm_fires_at_each_new_count_of_the_keyword():
    partials = [(1.0, "go"), (1.2, "no"), (1.3, "go"), (3.0, "go gone"), (5.0, "go gone go")]
    assert find_alarm_times(partials, "go") == [1.0, 5.0]


def test_each_occurrence_takes_at_most_one_alarm():
    counts = DetectionCounts()
    counts.add_utterance([1.0, 1.1, 5.0], [(0.5, 0.8), (2.0, 2.5)], seconds=1800)
    assert counts.compute_metrics() == pytest.approx(
        {"trigger_misses": 50, "trigger_false_alarms_per_hour": 4, "trigger_delay_ms": 200}
    )
