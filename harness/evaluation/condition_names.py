"""The names of test conditions, such as `noise_10db` and `reverb+babble_5db`."""

import re
from typing import NamedTuple

from harness.results import CLEAN_CONDITION

DEFAULT_RT60_MS = 500
MIN_RT60_MS = 200
MAX_RT60_MS = 1000
MAX_ABSOLUTE_SNR_DB = 100

_ADDITIVE = re.compile(r"(noise|babble)_([-+]?\d+(?:\.\d+)?)db")
_REVERB = re.compile(r"reverb(?:_(\d+)ms)?")


class Distortion(NamedTuple):
    """One stage of a condition.

    Attributes:
        kind: `noise`, `babble`, `reverb` or `telephone`.
        level: The SNR in dB for `noise` and `babble`, or the RT60 in ms for `reverb`.
    """

    kind: str
    level: float = 0.0


def parse_condition(name: str) -> list[Distortion]:
    """Return the stages of the condition `name` in order, or raise ValueError."""
    if name == CLEAN_CONDITION:
        return []
    return [_parse_distortion(part.strip()) for part in re.split(r"(?<!_)\+", name)]


def _parse_distortion(name: str) -> Distortion:
    if name == "telephone":
        return Distortion(name)
    if match := _ADDITIVE.fullmatch(name):
        if abs(float(match[2])) > MAX_ABSOLUTE_SNR_DB:
            raise ValueError(f"the SNR of {name} must be within {MAX_ABSOLUTE_SNR_DB} dB of 0")
        return Distortion(match[1], float(match[2]))
    if match := _REVERB.fullmatch(name):
        rt60_ms = int(match[1] or DEFAULT_RT60_MS)
        if not MIN_RT60_MS <= rt60_ms <= MAX_RT60_MS:
            raise ValueError(f"the RT60 of {name} must be {MIN_RT60_MS} to {MAX_RT60_MS} ms")
        return Distortion("reverb", rt60_ms)
    raise ValueError(
        f"there is no condition {name!r}. Choose from clean, noise_10db and babble_10db (at any "
        "SNR), reverb, reverb_800ms and telephone, or join them as in reverb+noise_10db"
    )
