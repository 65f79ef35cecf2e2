"""Resolve rows whose decoded audio is identical."""

from collections import defaultdict

from harness.data.ingest.utterance import RawUtterance
from harness.data.naming import get_split_role


def exclude_duplicates(utterances: list[RawUtterance]) -> None:
    """Within one split, exclude contradictory transcripts, and rows that another table repeats."""
    groups = defaultdict(list)
    for utterance in utterances:
        if utterance.is_usable:
            groups[utterance.audio_hash].append(utterance)
    for rows in groups.values():
        is_contradictory = len({row.text for row in rows}) > 1
        for row in rows:
            if is_contradictory:
                other = next(other for other in rows if other.text != row.text)
                row.skip_reason = (
                    f"{other.path or other.id or 'another row'} has the same audio and a different "
                    "transcript"
                )
            elif row.table is not rows[0].table:
                row.unused_reason = f"they repeat rows of {rows[0].table.name}"


def exclude_held_out_rows(utterances: list[RawUtterance]) -> None:
    """Do not train on dev and test rows that a table of the whole corpus lists again.

    That concerns a source split without a role of its own, such as Common Voice's `validated`.
    """
    held_out_hashes = {row.audio_hash for row in utterances if row.split != "train"} - {""}
    for row in utterances:
        is_candidate = row.split == "train" and row.audio_hash in held_out_hashes
        if is_candidate and row.is_usable and not get_split_role(row.source_split):
            row.unused_reason = "they are also in dev or test"
