"""Find and parse the columns that select a segment and a channel of each row's recording."""

import datetime
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from harness.data.audio import AudioDecodeError
from harness.data.ingest.columns import find_column, format_cell
from harness.data.naming import simplify_name
from harness.data.options import ColumnChoice, DataOptions, TimeUnit
from harness.data.segments import AMBIGUOUS_CHANNEL, Segment, TimeOffset
from harness.data.sources.source import CHANNEL_INDEX_COLUMN, Row
from harness.errors import InputError

UNIT_PATTERNS = {
    "milliseconds": "ms|msecs?|millis|milliseconds?",
    "seconds": "s|secs?|seconds?",
    "samples": "samples?",
    "unknown": "frames?|idx|index|mins?|minutes?|us|ns|cs",
}
UNIT_PATTERN = "|".join(f"(?P<{unit}>{pattern})" for unit, pattern in UNIT_PATTERNS.items())
# Not for durations, because `speech_duration` usually measures a part of the clip.
SPAN_PATTERN = "(?:speech|chunk|span|cut|region|turn|sentence|phrase)?"
BOUND_PATTERNS = {
    "start": f"{SPAN_PATTERN}(?:start|begin)|beg|onset|offset|from|stime|tmin|xmin|t0",
    "end": f"{SPAN_PATTERN}(?:end|stop)|finish|to|until|etime|tmax|xmax|t1",
    "duration": "duration|dur",
    "length": "length|len|(?:num|n)(?=samples|frames)",  # a duration only beside a start
}
PREFIX_PATTERN = "(?:segment|seg|utterance|utt|clip|audio|timestamp|time|t|(?P<prefix>sample))?"
SUFFIX_PATTERN = f"(?:time|timestamp|pos|position|offset)?(?:in)?(?:{UNIT_PATTERN})?"
NUMBER_PATTERN = re.compile(
    rf"(?P<number>-?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?) ?(?:{UNIT_PATTERN})?", re.IGNORECASE
)
CLOCK_PATTERN = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
NAMED_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
MIN_ROUNDING_SECONDS = 0.1


class TimeColumn(NamedTuple):
    name: str
    unit: TimeUnit


@dataclass(frozen=True)
class SegmentColumns:
    """A table's segment columns. `channel_indices` maps the channel column's values."""

    start: TimeColumn | None
    end: TimeColumn | None
    duration: TimeColumn | None
    channel: str | None
    channel_indices: dict[str, int]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The time columns, each with its unit, and the channel column."""
        names = [f"{c.name} ({c.unit})" for c in (self.start, self.end, self.duration) if c]
        return (*names, self.channel) if self.channel else tuple(names)

    @property
    def has_both_bounds(self) -> bool:
        return bool(self.start and (self.end or self.duration))

    def read_segment(self, row: Row) -> Segment:
        """Return the segment of `row`. An end or duration of at most 0 is the recording's end.

        Raises:
            AudioDecodeError: If a cell is not a time.
        """
        start = _read_time(row, self.start)
        end = _read_time(row, self.end)
        if self.start and self.end and (start is None) != (end is None):
            raise AudioDecodeError(f"it has only one of {self.start.name} and {self.end.name}")
        duration = None if end else _read_time(row, self.duration)
        rounding_seconds = 0.0
        if duration and max(duration) > 0:
            origin = start or TimeOffset()
            end = TimeOffset(origin.seconds + duration.seconds, origin.samples + duration.samples)
            if start is None:
                rounding_seconds = self._get_rounding_seconds(row)
        channel = self.channel_indices.get(format_cell(row.get(self.channel or "")).casefold())
        return Segment(
            start or TimeOffset(),
            end if end and max(end) > 0 else None,
            row.get(CHANNEL_INDEX_COLUMN, channel),
            rounding_seconds,
        )

    def _get_rounding_seconds(self, row: Row) -> float:
        assert self.duration
        text = str(row[self.duration.name]).strip()
        is_whole_seconds = text.replace(":", "").isdigit() and self.duration.unit == "seconds"
        return 1.0 if is_whole_seconds else MIN_ROUNDING_SECONDS


def find_segment_columns(
    location: str, rows: list[Row], names: list[str], options: DataOptions
) -> SegmentColumns:
    """Return the segment columns among `names`. A detected column must have some time in it."""

    def find_time_column(bound: str, chosen: ColumnChoice, pattern: str) -> TimeColumn | None:
        setting = f"data.{bound}_column"
        if chosen is False:
            return None
        if chosen:
            matches = [str(find_column(bound, names, chosen, location, setting))]
        else:
            matches = [
                name
                for name in names
                if _match_time_name(name, pattern) and name not in reserved_names
                if any(_parse_time(row.get(name), "seconds") for row in rows)
            ]
        if len(matches) > 1 and bound != "duration":
            raise InputError(
                f"{location}: any of {', '.join(matches)} could be the segments' {bound}. "
                f"Name one with {setting}."
            )
        if not matches:
            return None
        reserved_names.add(matches[0])
        return TimeColumn(matches[0], options.time_unit or _find_unit(matches[0], location))

    reserved_names: set[str] = set()
    end_pattern = BOUND_PATTERNS["end"]
    if any(_match_time_name(name, "onset") for name in names):
        end_pattern += "|offset"  # phoneticians' pair of terms
    end = find_time_column("end", options.end_column, end_pattern)
    start = find_time_column("start", options.start_column, BOUND_PATTERNS["start"])
    if end and not start and not options.end_column and not _match_time_name(end.name, "end"):
        end = None  # alone, a name such as `to` or `stop` is more likely something else
    duration = None
    if not end or options.duration_column:
        duration = find_time_column("duration", options.duration_column, BOUND_PATTERNS["duration"])
    if start and not end and not duration:
        duration = find_time_column("duration", options.duration_column, BOUND_PATTERNS["length"])
    if options.duration_column and not options.end_column:
        end = None
    if options.time_unit and not (start or end or duration):
        raise InputError(f"data.time_unit is set, but {location} has no segment columns.")
    return SegmentColumns(start, end, duration, *_find_channels(location, rows, names, options))


def _match_time_name(name: str, bound_pattern: str) -> re.Match[str] | None:
    return re.fullmatch(f"{PREFIX_PATTERN}(?:{bound_pattern}){SUFFIX_PATTERN}", simplify_name(name))


def _find_unit(name: str, location: str) -> TimeUnit:
    match = _match_time_name(name, "|".join(BOUND_PATTERNS.values()))
    if not match:  # a column that the user named
        match = re.search(rf"[\W_](?P<prefix>)(?:{UNIT_PATTERN})\W*$", name.casefold())
    if match and match["unknown"]:
        raise InputError(
            f"{location}: cannot tell the unit of the column {name}. Set data.time_unit to "
            "seconds, milliseconds or samples, or set data.start_column, data.end_column and "
            "data.duration_column to false."
        )
    if match and (match["samples"] or match["prefix"]):
        return "samples"
    return "milliseconds" if match and match["milliseconds"] else "seconds"


def _read_time(row: Row, column: TimeColumn | None) -> TimeOffset | None:
    if not column or not (text := format_cell(row.get(column.name))):
        return None
    if not (time := _parse_time(row[column.name], column.unit)):
        raise AudioDecodeError(f"its {column.name} is '{text}'; expected a number or h:mm:ss")
    return time


def _parse_time(value: Any, unit: str) -> TimeOffset | None:
    """Parse a number in `unit`, a number with its own unit, or a clock time."""
    if isinstance(value, datetime.timedelta):
        return TimeOffset(value.total_seconds())
    text = unicodedata.normalize("NFKC", format_cell(value))
    if match := CLOCK_PATTERN.fullmatch(text):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        return TimeOffset(3600 * hours + 60 * minutes + seconds)
    if unit != "seconds" and re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    match = NUMBER_PATTERN.fullmatch(text)
    if not match or match["unknown"]:
        return None
    number = float(match["number"].replace(",", "."))
    unit = next((name for name in UNIT_PATTERNS if match[name]), unit)
    if abs(number) > 1e18:
        return None
    if unit == "samples":
        return TimeOffset(samples=number)
    return TimeOffset(number / 1000 if unit == "milliseconds" else number)


def _find_channels(
    location: str, rows: list[Row], names: list[str], options: DataOptions
) -> tuple[str | None, dict[str, int]]:
    if options.channel_column is False:
        return None, {}
    name = find_column("channel", names, options.channel_column, location, "data.channel_column")
    values = {format_cell(row.get(name)).casefold() for row in rows} - {""} if name else set()
    if values <= NAMED_CHANNELS.keys():
        return name, NAMED_CHANNELS
    if values == {"1"}:
        return name, {"1": AMBIGUOUS_CHANNEL}
    if all(re.fullmatch("[0-9]{1,2}", value) for value in values):
        first_index = min(1, *map(int, values))
        return name, {value: int(value) - first_index for value in values}
    if options.channel_column:
        raise InputError(
            f"{location}: the column {name} has the values {', '.join(sorted(values)[:5])}; "
            "expected channel numbers, A and B, or left and right."
        )
    return None, {}
