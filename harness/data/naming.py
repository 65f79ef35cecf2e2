"""The usual names of columns and splits."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache

COLUMN_NAMES = {
    "audio": "audio audiofile audiopath audiofilepath audiofilename file filename filepath path "
    "wav wavfile wavpath wavfilename clip recording",
    "text": "text transcript transcription sentence normalizedtext",
    "speaker": "speaker speakerid speakername clientid spk spkid",
    "id": "id utteranceid uttid audioid",
    "split": "split set subset partition datasplit",
    "channel": "channel channelid channelindex chan",
    "sample_rate": "samplingrate samplerate sr",
}
WORD_TIME_COLUMNS = ("word_starts", "word_ends")
SPLIT_NAMES = {
    "train": ("train", "training", "trainset"),
    "dev": ("dev", "development", "validation", "valid", "val", "devset", "validset"),
    "test": ("test", "testing", "eval", "evaluation", "holdout", "heldout", "testset"),
}
UNDIVIDED_SPLIT = "all"  # the split name of rows that have none
MIN_MISSPELLING_SIMILARITY = 0.75


def simplify_name(name: str) -> str:
    """Return `name` without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def match_columns(role: str, columns: Iterable[str], chosen: str | None = None) -> list[str]:
    """Return the `columns` that match the name `chosen`, or else a usual name for `role`."""
    columns = list(columns)
    if chosen in columns:
        return [name for name in columns if name == chosen]
    expected = [simplify_name(chosen)] if chosen else COLUMN_NAMES[role].split()
    return [name for name in columns if simplify_name(name) in expected]


@lru_cache(maxsize=4096)
def get_split_role(name: str) -> str | None:
    """Return "train", "dev" or "test" for a name such as `train.100` or `an4_test_manifest`."""
    words = {simplify_name(name), *re.split(r"[\W_\d]+", name.casefold())}
    return next((role for role, names in SPLIT_NAMES.items() if words.intersection(names)), None)


def is_plain_split_name(name: str) -> bool:
    """Whether `name` is a usual split name with nothing added."""
    return any(simplify_name(name) in names for names in SPLIT_NAMES.values())


def find_misspelled_role(name: str) -> str | None:
    """Return the role whose usual name `name` nearly matches, as `trian` does."""
    word = simplify_name(name)
    if word in ("validated", "invalidated", "invalid", "all", "rest"):
        return None
    for role, names in SPLIT_NAMES.items():
        if difflib.get_close_matches(word, names, 1, MIN_MISSPELLING_SIMILARITY):
            return role
    return None
