"""A corpus's sizes, overlaps and row accounting, and what to check before training on it."""

import re
from collections import Counter
from itertools import combinations
from typing import Any

import pandas as pd

from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import compute_hours
from harness.data.ingest.listing import Listing
from harness.data.ingest.utterance import RawUtterance
from harness.data.sources.source import UnusedInput

TAG_PATTERN = re.compile(r"\[[^\[\]]+\]|<[^<>]+>|\{[^{}]+\}|\(\([^()]*\)\)|\+\+\w+\+\+")
MAX_NAMED_INPUTS = 8
MAX_EXAMPLES = 3


def summarize_corpus(
    splits: dict[str, pd.DataFrame], listing: Listing, holdout_notes: list[str]
) -> dict[str, Any]:
    """Return the descriptive part of `Corpus.info`.

    `rows_found` equals the sum of the splits' `utterances` and `skipped`, and of `rows` in
    `unused`. Every report on the corpus repeats the `notes`.
    """
    skipped: dict[str, list[dict[str, str]]] = {name: [] for name in splits}
    for row in listing.utterances:
        if row.skip_reason and not row.unused_reason:
            skipped[row.split].append({"id": row.id, "reason": row.skip_reason})
    unused_counts = Counter(
        (row.table.name, row.unused_reason) for row in listing.utterances if row.unused_reason
    )
    unused = [UnusedInput(*key, count) for key, count in unused_counts.items()] + listing.unused
    overlaps = [
        {"splits": [first, second], **_count_overlap(splits[first], splits[second])}
        for first, second in combinations(splits, 2)
    ]
    notes = holdout_notes + [note for overlap in overlaps for note in _describe_leaks(overlap)]
    notes += [
        f"{len(clips)} unusable clips were left out of {name}."
        for name, clips in skipped.items()
        if clips
    ]
    used_rows = [row for row in listing.utterances if row.is_usable]
    return {
        "splits": {name: _summarize_split(rows, skipped[name]) for name, rows in splits.items()},
        "overlaps": overlaps,
        "rows_found": len(listing.utterances),
        "tables": dict(Counter(row.table.name for row in listing.utterances)),
        "segment_columns": list(
            dict.fromkeys(name for row in used_rows for name in row.segment_column_names)
        ),
        "unused": [item._asdict() for item in unused],
        "non_tables": [{"name": item.name, "reason": item.reason} for item in listing.non_tables],
        "content": _inspect_content(used_rows),
        "notes": notes + _describe_unused(unused),
    }


def _summarize_split(rows: pd.DataFrame, skipped: list[dict[str, str]]) -> dict[str, Any]:
    seconds = rows["samples"] / SAMPLE_RATE
    return {
        "utterances": len(rows),
        "hours": compute_hours(rows),
        "words": sum(len(text.split()) for text in rows["text"]),
        "speakers": len(set(rows["speaker"]) - {""}),
        "skipped": len(skipped),
        "skipped_clips": skipped,
        "empty_transcripts": int((rows["text"] == "").sum()),
        "seconds": {"min": seconds.min(), "median": seconds.median(), "max": seconds.max()},
    }


def _count_overlap(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, int]:
    columns = {"speakers": "speaker", "sentences": "text", "audio": "audio_hash"}
    return {
        name: len(set(first[column]) & set(second[column]) - {""})
        for name, column in columns.items()
    }


def _describe_leaks(overlap: dict[str, Any]) -> list[str]:
    first, second = overlap["splits"]
    notes = []
    if overlap["audio"] and first in ("train", "dev"):
        notes.append(
            f"{overlap['audio']} recordings are in both {first} and {second}, so the {second} "
            "error rates are too low."
        )
    if overlap["speakers"] and first == "train" and second != "dev":
        notes.append(
            f"{overlap['speakers']} {second} speakers are also in training, so these figures do "
            "not show accuracy on new speakers."
        )
    return notes


def _describe_unused(unused: list[UnusedInput]) -> list[str]:
    notes = [
        f"Not used: {name}: {reason}."
        if count is None
        else f"Not used: {count:,} rows of {name}: {reason}."
        for name, reason, count in unused[:MAX_NAMED_INPUTS]
    ]
    if len(unused) > MAX_NAMED_INPUTS:
        notes.append(f"harness data --json names all {len(unused):,} inputs that are not used.")
    return notes


def _inspect_content(rows: list[RawUtterance]) -> dict[str, dict[str, Any]]:
    """Count the clips with digits, annotation tags and narrowband audio, with examples of each."""
    findings = {
        "digits": [re.findall(r"\S*\d\S*", row.text) for row in rows],
        "annotation_tags": [TAG_PATTERN.findall(row.raw_text) for row in rows],
        "narrowband": [
            [row.id] for row in rows if row.stored_audio and row.stored_audio.is_narrowband
        ],
    }
    return {
        name: {
            "clips": sum(map(bool, matches)),
            "examples": [
                example
                for example, _ in Counter(m for own in matches for m in own).most_common(
                    MAX_EXAMPLES
                )
            ],
        }
        for name, matches in findings.items()
    }
