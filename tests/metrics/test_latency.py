import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.data.text import split_units
from harness.metrics.latency import (
    EmissionTimeTracker,
    compute_completion_times,
    compute_word_delays,
    summarize_delays,
)


def test_emission_time_is_that_of_the_last_change():
    tracker = EmissionTimeTracker.replay_partials(
        [(1, "s"), (2, "six"), (3, "sixty"), (4, "sixty to"), (5, "sixty two x"), (6, "sixty two")]
    )
    assert (tracker.words, tracker.emitted_s, tracker.revised_word_count) == (
        ["sixty", "two"],
        [3, 5],
        2,
    )


@settings(derandomize=True)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "ab", "今", "今天"]), max_size=5).map(" ".join),
        min_size=1,
        max_size=8,
    )
)
def test_word_times_equal_their_definition(partials):
    partial_words = [split_units(text) for text in partials]
    expected = [
        min(
            time
            for time in range(len(partial_words))
            if all(
                later[: index + 1] == partial_words[-1][: index + 1]
                for later in partial_words[time:]
            )
        )
        for index in range(len(partial_words[-1]))
    ]
    tracker = EmissionTimeTracker.replay_partials(enumerate(partials))
    assert (tracker.words, tracker.emitted_s) == (partial_words[-1], expected)


def test_a_repeated_word_has_its_own_time_and_a_missed_one_has_none():
    delays = compute_word_delays("one two one", [0.9, 1.8, 2.7], ["one", "two", "one"], [1, 2, 3])
    assert delays == pytest.approx([100, 200, 300])
    delays_with_deletion = compute_word_delays(
        "one two six", [0.9, 1.8, 2.7], ["one", "six"], [1, 3]
    )
    table = pd.DataFrame(
        {"delays_ms": [delays_with_deletion], "emitted_s": [[1, 3]], "revised_words": [1]}
    )
    assert summarize_delays(table) == pytest.approx(
        {
            "delay_p50_ms": 200,
            "delay_p90_ms": 280,
            "first_word_delay_ms": 100,
            "last_word_delay_ms": 300,
            "words_matched": 200 / 3,
            "instability": 50,
        }
    )


def test_delay_is_for_each_character_in_a_script_without_spaces():
    tracker = EmissionTimeTracker.replay_partials([(1.0, "今"), (2.0, "今天"), (3.0, "今天好")])
    assert compute_word_delays("今天 好", [0.5, 1.0, 1.5], tracker.words, tracker.emitted_s) == [
        500,
        1000,
        1500,
    ]


def test_compute_overlaps_audio_and_waits_for_the_previous_chunk():
    assert compute_completion_times([1, 2, 3, 4], [0.5, 1.5, 0.25, 0.25]) == [1.5, 3.5, 3.75, 4.25]
