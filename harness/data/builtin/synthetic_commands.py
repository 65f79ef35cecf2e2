"""`commands`: synthetic speech with exact word times, shipped in the package."""

import io
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import soundfile

from harness.data.builtin import COMMANDS_DIRECTORY
from harness.data.options import DataOptions
from harness.data.parallel import map_in_threads
from harness.data.sources.source import Row, Source, Table


def open_corpus(options: DataOptions, download_directory: Path) -> Source:
    tables = [
        Table(path.name, partial(_read_rows, path), split=path.stem)
        for path in sorted(COMMANDS_DIRECTORY.glob("*.parquet"))
    ]
    return Source(tables, is_synthetic=True)


def _read_rows(path: Path) -> list[Row]:
    return list(map_in_threads(_decode_row, pq.ParquetFile(path).read().to_pylist()))


def _decode_row(row: Row) -> Row:
    """Decode with libsndfile, whose 16 kHz Opus output defines this corpus's fingerprint."""
    samples, sample_rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
    audio = {"array": samples, "sampling_rate": sample_rate, "path": row["audio"]["path"]}
    return row | {"audio": audio}
