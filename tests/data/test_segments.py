"""Segment columns select the same samples under any name, unit and table format."""

import numpy as np
import pandas as pd
import pytest

from harness.data.audio import convert_float_to_pcm
from harness.errors import InputError
from tests.data.corpus_builders import (
    SENTENCES,
    count_clips,
    encode_audio,
    generate_noise,
    list_skipped_clips,
    load_corpus,
    write_file,
    write_parquet,
    write_table,
)

RECORDINGS = [generate_noise(seed, 16_000) for seed in range(6)]
STARTS = np.array([0.0, 0.5] * 6)
ENDS = STARTS + 0.25


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def table(directory):
    """Two rows for each of six recordings of 1 s."""
    for index, recording in enumerate(RECORDINGS):
        write_file(directory / f"r{index}.wav", encode_audio(recording))
    return pd.DataFrame({"file_name": [f"r{i // 2}.wav" for i in range(12)], "text": SENTENCES})


def assert_samples(corpus, expected):
    """`expected` has the 16-bit samples of the first rows of `SENTENCES`."""
    assert len(corpus.index) == len(expected)
    for index, text in corpus.index["text"].items():
        pcm = convert_float_to_pcm(corpus.read_waveform(index))
        assert np.array_equal(pcm, expected[SENTENCES.index(text)])


def slice_recordings():
    return [RECORDINGS[i // 2][8000 * (i % 2) :][:4000] for i in range(12)]


@pytest.mark.parametrize("write", [write_table, write_parquet])
@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"start": STARTS, "end": ENDS}, {}),
        ({"offset": STARTS, "duration": 0.25}, {}),
        ({"speechStartSec": STARTS, "speechEndSec": ENDS}, {}),
        ({"onset": STARTS, "offset": ENDS}, {}),
        ({"Begin Time (s)": STARTS, "End Time (s)": ENDS, "duration": 9}, {}),
        ({"start_ms": STARTS * 1000, "length_ms": 250}, {}),
        ({"start_sample": STARTS * 16_000, "num_samples": 4000}, {}),
        ({"from": [f"0:00:0{t}" for t in STARTS], "to": [f"00:0{t}" for t in ENDS]}, {}),
        ({"seg_start": [f"{t}".replace(".", ",") for t in STARTS], "dur": "250 ms"}, {}),
        ({"start": STARTS * 16_000, "stop": ENDS * 16_000}, {"time_unit": "samples"}),
        ({"von": STARTS, "bis_ms": ENDS * 1000}, {"start_column": "von", "end_column": "bis_ms"}),
    ],
    ids=lambda value: "-".join(value),
)
def test_segment_columns_select_their_samples(columns, options, write, directory, table):
    write(table.assign(**columns), directory)
    corpus = load_corpus(directory, **options)
    assert_samples(corpus, slice_recordings())
    assert {"r0-00000000", "r5-00000000"} < set(corpus.index["id"])
    # Without speakers, the segments of one recording stay in one split.
    assert corpus.index.groupby(corpus.index["id"].str[:2])["split"].nunique().max() == 1


@pytest.mark.parametrize("write", [write_table, write_parquet])
@pytest.mark.parametrize(
    "columns", [{}, {"von": STARTS, "bis": ENDS}, {"start": STARTS, "fin": ENDS}]
)
def test_rows_that_share_audio_but_not_text_are_refused(columns, write, directory, table):
    write(table.assign(**columns), directory)
    with pytest.raises(InputError, match=r"r0\.wav but different transcripts.*data\.start_column"):
        load_corpus(directory)


def test_copies_of_a_file_with_different_text_are_bad_clips(directory, table):
    write_file(directory / "copy.wav", (directory / "r0.wav").read_bytes())
    write_table(pd.concat([table[::2], table[1:2].assign(file_name="copy.wav")]), directory)
    assert set(list_skipped_clips(load_corpus(directory))) == {"r0", "copy"}


def test_times_in_another_unit_are_refused(directory, table):
    write_table(table.assign(start=STARTS * 1000 + 100, end=ENDS * 1000), directory)
    with pytest.raises(InputError, match=r"data\.time_unit"):
        load_corpus(directory)


@pytest.mark.parametrize(
    ("columns", "sample_count"),
    [
        ({"duration": 0.25}, 4000),
        ({"duration": 0.96}, 16_000),
        ({"duration": 1000}, 16_000),
        ({"duration": 0}, 16_000),
        ({"offset": 0, "duration": 0}, 16_000),
        ({"begin_time": 70.5, "end_time": 71.5}, 16_000),
        ({"begin_time": 0.3, "end_time": 1.3}, 16_000),
        ({"start_time": "2026-05-01 10:00", "length": 12, "channel": "radio"}, 16_000),
    ],
    ids=str,
)
def test_one_row_per_file_is_cut_only_by_a_real_segment(columns, sample_count, directory, table):
    write_table(table[::2].assign(text=SENTENCES[:6], **columns), directory)
    assert_samples(load_corpus(directory), [samples[:sample_count] for samples in RECORDINGS])


def test_a_bad_time_is_named(directory, table):
    write_table(table.assign(start=["soon", 0.9, *STARTS[2:]], end=ENDS), directory)
    corpus = load_corpus(directory)
    reasons = sorted(list_skipped_clips(corpus).values())
    assert "start is 'soon'" in reasons[0] and "not before its end" in reasons[1]
    assert sum(count_clips(corpus).values()) == 10


@pytest.mark.parametrize("channels", ["01", "12", "AB", "kaldi"])
def test_a_channel_column_selects_the_channel(channels, directory):
    write_file(directory / "call.wav", encode_audio(np.c_[RECORDINGS[0], RECORDINGS[1]]))
    starts = np.arange(12) // 2 / 8
    table = pd.DataFrame(
        {"file": "call.wav", "text": SENTENCES, "start": starts, "end": starts + 0.125}
    )
    if channels == "kaldi":
        write_file(directory / "wav.scp", "call call.wav\n")
        write_file(directory / "text", "".join(f"u{i} {t}\n" for i, t in enumerate(SENTENCES)))
        lines = [f"u{i} call {start} {start + 0.125} {i % 2}\n" for i, start in enumerate(starts)]
        write_file(directory / "segments", "".join(lines))
    else:
        write_table(table.assign(channel=list(channels * 6)), directory)
    expected = [RECORDINGS[i % 2][i // 2 * 2000 :][:2000] for i in range(12)]
    assert_samples(load_corpus(directory), expected)


def test_an_excel_error_cell_is_a_bad_clip(directory, table):
    table.assign(start=["#DIV/0!", *STARTS[1:]], end=ENDS).to_excel(directory / "list.xlsx")
    (reason,) = list_skipped_clips(load_corpus(directory)).values()
    assert reason == "it has only one of start and end"
