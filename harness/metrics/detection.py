"""Keyword spotting metrics for any streaming recognizer, from its partial transcripts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.data.text import split_units

MAX_HIT_DELAY_S = 1.0  # after the keyword's end; a later alarm is a false alarm


def find_alarm_times(partials: Sequence[tuple[float, str]], keyword: str) -> list[float]:
    """Return each time at which the (seconds, text) `partials` reach a new count of `keyword`.

    An alarm stays even if a later partial withdraws the keyword.
    """
    alarm_times_s: list[float] = []
    for seconds, text in partials:
        alarm_times_s += [seconds] * (split_units(text).count(keyword) - len(alarm_times_s))
    return alarm_times_s


@dataclass
class DetectionCounts:
    """Totals over utterances. `delays_ms` has an entry for each hit."""

    occurrence_count: int = 0
    false_alarm_count: int = 0
    seconds: float = 0.0
    delays_ms: list[float] = field(default_factory=list)

    def add_utterance(
        self, alarm_times_s: Sequence[float], spans_s: Sequence[tuple[float, float]], seconds: float
    ) -> None:
        """Match alarms to the keyword's (start, end) `spans_s`, in an utterance of `seconds`.

        Each occurrence takes at most one alarm.
        """
        unmatched_spans_s = list(spans_s)
        for alarm_time_s in alarm_times_s:
            for start_s, end_s in unmatched_spans_s:
                if start_s <= alarm_time_s <= end_s + MAX_HIT_DELAY_S:
                    unmatched_spans_s.remove((start_s, end_s))
                    self.delays_ms.append(1000 * (alarm_time_s - end_s))
                    break
            else:
                self.false_alarm_count += 1
        self.occurrence_count += len(spans_s)
        self.seconds += seconds

    def compute_metrics(self) -> dict[str, float | None]:
        """Return the miss rate in percent, the false alarms an hour and the median hit delay."""
        return {
            "trigger_misses": 100 * (1 - len(self.delays_ms) / max(self.occurrence_count, 1)),
            "trigger_false_alarms_per_hour": 3600 * self.false_alarm_count / self.seconds,
            "trigger_delay_ms": float(np.median(self.delays_ms)) if self.delays_ms else None,
        }
