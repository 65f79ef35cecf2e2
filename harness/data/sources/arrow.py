"""Parquet and Arrow files, local or remote. Embedded audio is streamed, never loaded at once."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness.data.naming import WORD_TIME_COLUMNS
from harness.data.sources.source import Row, Table
from harness.errors import InputError
from harness.storage import read_text

ARROW_SUFFIXES = (".parquet", ".arrow")
BATCH_ROW_COUNT = 32
# As in train-00000-of-00002 and train_1, but not in train-clean-100.
SHARD_PATTERN = re.compile(r"[-_.](\d+-of-\d+.*|0\d*|\d\d?)$")


class ArrowReader:
    """One Parquet file, or one Arrow stream as `datasets` saves it."""

    def __init__(self, name: str, open_file: Callable[[], AbstractContextManager[Any]]) -> None:
        """`name` has the format's suffix, and `open_file` opens the file for binary reading."""
        self._name = name
        self._open_file = open_file
        self._is_parquet = not name.endswith(".arrow")

    @contextmanager
    def _open_reader(self) -> Iterator[Any]:
        try:
            with self._open_file() as file:
                yield pq.ParquetFile(file) if self._is_parquet else pa.ipc.open_stream(file)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self._name}: {error}") from None

    @cached_property
    def _schema(self) -> pa.Schema:
        with self._open_reader() as reader:
            return reader.schema_arrow if self._is_parquet else reader.schema

    def _get_features(self, feature_type: str) -> dict[str, Any]:
        """Return the columns that the metadata of `datasets` declares as `feature_type`."""
        metadata = json.loads((self._schema.metadata or {}).get(b"huggingface", "{}"))
        return {
            name: feature
            for name, feature in metadata.get("info", {}).get("features", {}).items()
            if isinstance(feature, dict) and feature.get("_type") == feature_type
            if name in self._schema.names
        }

    def get_typed_audio_column(self) -> str | None:
        names = list(self._get_features("Audio"))
        return names[0] if len(names) == 1 else None

    def list_embedded_columns(self) -> list[str]:
        binary_types = (pa.binary(), pa.large_binary())
        return [
            field.name
            for field in self._schema
            if pa.types.is_nested(field.type) or field.type in binary_types
            if field.name not in WORD_TIME_COLUMNS
        ]

    def read_rows(self) -> list[Row]:
        """Return the rows, with only `{"path": ...}` in the embedded columns."""
        embedded_names = self.list_embedded_columns()
        plain_names = [name for name in self._schema.names if name not in embedded_names]
        path_names = [
            field.name
            for field in self._schema
            if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0
        ]
        with self._open_reader() as reader:
            if self._is_parquet:
                table = reader.read(plain_names + [f"{name}.path" for name in path_names])
            else:
                table = reader.read_all()  # memory-mapped, so the audio is not loaded
            columns: dict[str, list[Any]] = {
                name: [{"path": None}] * table.num_rows for name in embedded_names
            }
            columns |= {name: table[name].to_pylist() for name in plain_names}
            for name in path_names:
                paths = table.select([name]).flatten()[f"{name}.path"].to_pylist()
                columns[name] = [{"path": path} for path in paths]
        for name, feature in self._get_features("ClassLabel").items():
            labels = dict(enumerate(feature["names"]))
            columns[name] = [labels.get(value) for value in columns[name]]
        return [
            dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
        ]

    def stream_column(self, name: str) -> Iterator[Any]:
        with self._open_reader() as reader:
            batches = (
                reader.iter_batches(BATCH_ROW_COUNT, columns=[name]) if self._is_parquet else reader
            )
            for batch in batches:
                yield from map(_convert_cell, batch.column(name))


def _convert_cell(cell: pa.Scalar) -> Any:
    """Convert to Python, with NumPy arrays instead of lists of samples."""
    if cell.is_valid and isinstance(cell, pa.StructScalar):
        return {name: _convert_cell(value) for name, value in cell.items()}
    if (
        cell.is_valid
        and isinstance(cell, pa.ListScalar)
        and not pa.types.is_nested(cell.values.type)
    ):
        return cell.values.to_numpy(zero_copy_only=False)
    return cell.as_py()


def open_arrow_files(paths: list[Path], root: Path) -> list[Table]:
    """Return one table per file. The shards of one split get the same name parts."""
    paths = [path for path in paths if not _is_datasets_cache(path)]
    base_paths = {
        path: path.with_name(SHARD_PATTERN.sub("", path.stem) or "data") for path in paths
    }
    shard_counts = Counter(base_paths.values())
    tables = []
    for path, base_path in base_paths.items():
        is_shard = shard_counts[base_path] > 1 or "-of-" in path.stem
        reader = ArrowReader(str(path), partial(pa.memory_map, str(path)))
        relative_path = path.relative_to(root)
        tables.append(
            Table(
                relative_path.as_posix(),
                reader.read_rows,
                path=path,
                name_parts=(*relative_path.parent.parts, base_path.name if is_shard else path.stem),
                audio_directories=(path.parent, root),
                embedded_audio=reader,
            )
        )
    return tables


def _is_datasets_cache(path: Path) -> bool:
    """Whether `path` is in a `save_to_disk` directory without being one of its data files."""
    state_path = path.with_name("state.json")
    return state_path.is_file() and f'"{path.name}"' not in read_text(state_path)
