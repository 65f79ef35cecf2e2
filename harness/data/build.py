"""Write a source's audio and index into a directory, in the format that `Corpus` reads."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import AUDIO_FILE, INDEX_FILE, LEXICON_FILE, METADATA_PREFIX
from harness.data.holdout import create_holdout_splits
from harness.data.ingest.audio_paths import AudioPathResolver
from harness.data.ingest.decoding import AudioWriter
from harness.data.ingest.duplicates import exclude_duplicates, exclude_held_out_rows
from harness.data.ingest.identifiers import deduplicate_ids, derive_ids, unify_speakers
from harness.data.ingest.listing import list_utterances
from harness.data.ingest.splits import assign_splits
from harness.data.ingest.utterance import RawUtterance
from harness.data.naming import get_split_role
from harness.data.options import DataOptions
from harness.data.sources.source import Source
from harness.data.summary import summarize_corpus
from harness.data.text import is_mostly_unspaced, split_units
from harness.errors import InputError
from harness.storage import compute_hash

SPLIT_KEY_COLUMNS = ["audio_hash", "text", "id", "speaker", "word_starts", "word_ends"]
MAX_NAMED_CLIPS = 5
SCRIPT_SAMPLE_SIZE = 2000
WORD_TIME_TOLERANCE_SECONDS = 0.1


def build_corpus(
    source: Source, options: DataOptions, resolver: AudioPathResolver, output_directory: Path
) -> dict[str, Any]:
    """Write the audio, index and lexicon of `source`, and return the content of `Corpus.info`."""
    listing = list_utterances(source, options, resolver)
    split_names = assign_splits(listing.utterances, options.splits)
    selected = [utterance for utterance in listing.utterances if utterance.split]
    derive_ids(selected)
    _normalize_transcripts(selected, options)
    with (output_directory / AUDIO_FILE).open("wb") as audio_file:
        writer = AudioWriter(audio_file, resolver, options.max_seconds)
        # Test sets come first, because a bad clip there stops the run.
        for name in reversed(split_names):
            rows = [utterance for utterance in selected if utterance.split == name]
            writer.store_utterances([row for row in rows if row.is_usable], f"Reading {name}")
            exclude_duplicates(rows)
            if name == "train":
                exclude_held_out_rows(selected)
            _validate_split(name, rows, options)
    listing.unused += resolver.list_unlisted_audio(listing.unread_directories)
    utterances = [utterance for utterance in selected if utterance.is_usable]
    unify_speakers(utterances)
    missing_splits = _find_missing_splits(split_names)
    notes = _hold_out_splits(utterances, missing_splits) if missing_splits else []
    notes += _describe_repurposed_splits(utterances)
    # An order that depends on content alone makes training the same for every format of a corpus.
    utterances.sort(key=lambda row: (row.split, row.audio_hash, row.text, row.id))
    deduplicate_ids(utterances)
    index = _build_index(utterances)
    index.to_parquet(output_directory / INDEX_FILE)
    if source.lexicon:
        (output_directory / LEXICON_FILE).write_bytes(source.lexicon)
    names = sorted(split_names + missing_splits, key=lambda name: (name != "train", name != "dev"))
    splits = {name: index[index["split"] == name] for name in names}
    metadata_columns = [name for name in index.columns if name.startswith(METADATA_PREFIX)]
    return {
        "fingerprint": compute_hash(
            {name: _hash_columns(rows, ["audio_hash", "text"]) for name, rows in splits.items()}
        ),
        "split_keys": {
            name: _hash_columns(rows, SPLIT_KEY_COLUMNS) for name, rows in splits.items()
        },
        "metadata_key": compute_hash(metadata_columns, _hash_columns(index, metadata_columns)),
        "revision": source.revision,
        "credit": source.credit,
        "synthetic": source.is_synthetic or options.synthetic,
        "normalizer": options.create_normalizer().model_dump(),
        "lead_metric": "cer"
        if is_mostly_unspaced(index["text"].head(SCRIPT_SAMPLE_SIZE))
        else "wer",
        **summarize_corpus(splits, listing, notes),
    }


def _describe_repurposed_splits(utterances: list[RawUtterance]) -> list[str]:
    """Return a note if training uses splits that the source reserves for evaluation."""
    source_splits = {row.source_split for row in utterances if row.split == "train"}
    if names := sorted(name for name in source_splits if get_split_role(name) in ("dev", "test")):
        return [
            f"Training uses the corpus's {' and '.join(names)}, so these figures do not compare "
            "with published results."
        ]
    return []


def _hash_columns(rows: pd.DataFrame, columns: list[str]) -> str:
    return compute_hash(rows[columns].to_numpy().tolist())


def _normalize_transcripts(utterances: list[RawUtterance], options: DataOptions) -> None:
    normalizer = options.create_normalizer()
    for row in utterances:
        row.text = normalizer(row.raw_text)
        if not row.text and row.is_usable and row.split == "train":
            row.skip_reason = "its transcript has no words"
        elif not row.text and row.is_usable and not options.non_speech_clips:
            row.skip_reason = (
                "its transcript has no words; if it has no speech, set data.non_speech_clips=true"
            )


def _validate_split(name: str, rows: list[RawUtterance], options: DataOptions) -> None:
    """Name the bad clips that have no id yet, and refuse a split that cannot be used."""
    bad_rows = []
    for row_number, row in enumerate(rows, start=1):
        if row.skip_reason and not row.unused_reason:
            row.id = row.id or f"row {row_number}"
            bad_rows.append(row)
    examples = "; ".join(f"{row.id}: {row.skip_reason}" for row in bad_rows[:MAX_NAMED_CLIPS])
    if bad_rows and name not in ("train", "dev") and not options.skip_bad_test_clips:
        raise InputError(
            f"{len(bad_rows)} clips of the test set '{name}' cannot be used ({examples}). Repair "
            "them, or set data.skip_bad_test_clips=true to leave them out and count them."
        )
    if not any(row.text and row.is_usable for row in rows):
        reason = examples or next(
            (f"{r.table.name}: {r.unused_reason}" for r in rows if r.unused_reason), ""
        )
        raise InputError(f"The {name} split has no usable clip with words in it. {reason}")


def _find_missing_splits(split_names: list[str]) -> list[str]:
    if "train" not in split_names:
        return []
    roles = {name if name in ("train", "dev") else "test" for name in split_names}
    return [role for role in ("dev", "test") if role not in roles]


def _hold_out_splits(utterances: list[RawUtterance], missing_splits: list[str]) -> list[str]:
    table = pd.DataFrame(
        {
            "split": row.split,
            "samples": row.stored_audio.sample_count if row.stored_audio else 0,
            "speaker": row.speaker,
            "recording": row.file if row.has_both_bounds else "",
            "audio_hash": row.audio_hash,
            "original_id": row.original_id,
        }
        for row in utterances
    )
    splits, notes = create_holdout_splits(table, missing_splits)
    for row, split in zip(utterances, splits, strict=True):
        row.split = split
    return notes


def _build_index(utterances: list[RawUtterance]) -> pd.DataFrame:
    records = []
    for row in utterances:
        assert row.stored_audio
        word_starts, word_ends = _read_word_times(row, row.stored_audio.sample_count / SAMPLE_RATE)
        records.append(
            {
                "split": row.split,
                "id": row.id,
                "speaker": row.speaker,
                "text": row.text,
                "offset": row.stored_audio.offset,
                "samples": row.stored_audio.sample_count,
                "audio_hash": row.audio_hash,
                "word_starts": word_starts,
                "word_ends": word_ends,
            }
        )
    metadata = pd.DataFrame([row.metadata for row in utterances], dtype=object).fillna("")
    metadata = metadata[sorted(name for name in metadata.columns if (metadata[name] != "").any())]
    return pd.DataFrame(records).join(metadata.astype(str).add_prefix(METADATA_PREFIX))


def _read_word_times(row: RawUtterance, duration: float) -> list[Any]:
    """Return the row's word starts and ends within its clip, or two None if they are invalid."""
    try:
        times = np.array([row.word_starts, row.word_ends], dtype=np.float64)
    except (TypeError, ValueError):
        return [None, None]
    if times.shape != (2, len(split_units(row.text))):
        return [None, None]
    for origin in (0.0, row.segment.start.seconds):  # relative to the clip or to its recording
        shifted = times - origin
        if (
            (shifted > -WORD_TIME_TOLERANCE_SECONDS)
            & (shifted < duration + WORD_TIME_TOLERANCE_SECONDS)
        ).all():
            return list(shifted.tolist())
    return [None, None]
