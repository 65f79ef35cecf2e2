"""lhotse manifests: cuts, or recordings with their supervisions."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from harness.data.sources.source import (
    CHANNEL_INDEX_COLUMN,
    ERROR_COLUMN,
    ORIGINAL_ID_COLUMN,
    UNUSED_COLUMN,
    Row,
    Table,
)
from harness.data.sources.tables import JSON_SUFFIXES, read_json_rows
from harness.errors import InputError

MANIFEST_KIND_PATTERN = re.compile(r"[-_.]?(cuts|supervisions)(?![a-z])")


def get_recordings_path(supervisions_path: Path) -> Path:
    return supervisions_path.with_name(supervisions_path.name.replace("supervisions", "recordings"))


def find_lhotse_tables(files: list[Path], root: Path) -> list[Table]:
    """Return a table for each manifest of supervisions, or for each of cuts if there are none."""
    manifests = [
        path
        for path in files
        if path.name.endswith(JSON_SUFFIXES) and MANIFEST_KIND_PATTERN.search(path.name)
    ]
    supervision_paths = [
        path
        for path in manifests
        if "supervisions" in path.name and get_recordings_path(path).is_file()
    ]
    cut_paths = [path for path in manifests if "cuts" in path.name]
    tables = []
    for path in supervision_paths or cut_paths:
        relative_path = path.relative_to(root)
        stem = MANIFEST_KIND_PATTERN.sub("", path.name.partition(".json")[0]).strip("-_.")
        tables.append(
            Table(
                relative_path.as_posix(),
                partial(_read_manifest, path, is_cuts=not supervision_paths),
                path=path,
                name_parts=(*relative_path.parent.parts, stem or "data"),
                audio_directories=(*path.parents[:4], Path()),
            )
        )
    return tables


def _read_manifest(path: Path, is_cuts: bool) -> list[Row]:
    try:
        if is_cuts:
            return [row for cut in read_json_rows(path) for row in _convert_cut(cut)]
        recordings = {item["id"]: item for item in read_json_rows(get_recordings_path(path))}
        return [
            _convert_supervision(item, recordings.get(item["recording_id"]), 0.0)
            for item in read_json_rows(path)
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a valid lhotse manifest: {error!r}.") from None


def _convert_cut(cut: dict[str, Any]) -> list[Row]:
    if "supervisions" not in cut and ("tracks" not in cut and "recording" not in cut):
        return [cut]  # an ordinary table whose name contains "cuts"
    if "tracks" in cut:
        return [{"id": cut["id"], "audio": "", "text": "", ERROR_COLUMN: "it is a mixed cut"}]
    if not cut.get("supervisions"):
        return [{"audio": "", "text": "", UNUSED_COLUMN: "their cuts have no supervisions"}]
    return [
        _convert_supervision(supervision, cut.get("recording"), float(cut["start"]))
        for supervision in cut["supervisions"]
    ]


def _convert_supervision(
    supervision: dict[str, Any], recording: dict[str, Any] | None, offset_seconds: float
) -> Row:
    row: Row = {
        name: supervision[name]
        for name in ("id", "speaker", "language", "gender")
        if name in supervision
    }
    row |= {
        "audio": "",
        "text": supervision.get("text"),
        "start_seconds": offset_seconds + float(supervision["start"]),
        "duration_seconds": float(supervision["duration"]),
        ORIGINAL_ID_COLUMN: re.sub(r"_sp\d\.\d+$", "", supervision["id"]),
    }
    channel = supervision.get("channel", "0")
    channels = channel if isinstance(channel, list) else [channel]
    sources = [
        item for item in (recording or {}).get("sources", []) if channels[0] in item["channels"]
    ]
    if not recording or not sources:
        row[ERROR_COLUMN] = "the manifests have no recording for its channel"
    elif recording.get("transforms"):
        row[ERROR_COLUMN] = "its recording is defined by a lhotse transform, which is not applied"
    elif sources[0]["type"] != "file":
        row[ERROR_COLUMN] = f"its audio source is a {sources[0]['type']}; only files are read"
    else:
        row["audio"] = sources[0]["source"]
        if len(channels) == 1:
            row[CHANNEL_INDEX_COLUMN] = sources[0]["channels"].index(channels[0])
    return row
