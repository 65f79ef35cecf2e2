"""Hub datasets and the presets for them, against a loopback server that has their layouts."""

import io
import json
import os
import subprocess
import sys
import zipfile

import datasets
import pytest

from tests.data.corpus_builders import SENTENCES, SPLITS, encode_audio, generate_noise
from tests.data.mock_hub import COMMIT, serve_repositories

# huggingface_hub reads its endpoint on import, so one subprocess runs all the commands.
RUNNER = """
import contextlib, io, json, sys
from harness.cli.data_command import describe_data
from harness.errors import InputError
from pathlib import Path

results = {}
for name, (experiment, *overrides) in json.loads(sys.argv[1]).items():
    try:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            describe_data(experiment, overrides, as_json=True, workdir=Path(sys.argv[2]))
        results[name] = json.loads(output.getvalue())
    except InputError as error:
        results[name] = str(error)
print(json.dumps(results))
"""


def create_librispeech_row(text, speaker, number):
    ids = {"speaker_id": speaker, "chapter_id": 1, "id": f"{speaker}-{number}"}
    return {"file": f"/x/{number}.flac", "text": text.upper(), **ids}


def create_mls_row(text, speaker, number):
    times = {
        "begin_time": 20.0 * number + 5,
        "end_time": 20.0 * number + 5.1,
        "audio_duration": 0.1,
    }
    ids = {"speaker_id": str(speaker), "id": f"{speaker}_{number}"}
    return {"original_path": "x", "transcript": text, "file": "x.opus", **times, **ids}


def create_fleurs_row(text, speaker, number):
    texts = {"transcription": text, "raw_transcription": text + "!"}
    return {"id": number // 3, "num_samples": 1600, "path": "x.wav", **texts}


def create_aishell_row(text, speaker, number):
    return {"transcription": "今天 天气 " + "好" * (number % 4)}


def create_zeroth_row(text, speaker, number):
    return {"text": text}


# Each preset's id, config, row factory, and whether it uses each split.
PRESETS = {
    "librispeech-100": (
        "openslr/librispeech_asr",
        "all",
        create_librispeech_row,
        {
            "train.clean.100": True,
            "train.clean.360": False,
            "train.other.500": False,
            "validation.clean": True,
            "validation.other": False,
            "test.clean": True,
            "test.other": True,
        },
    ),
    "mls-polish": (
        "facebook/multilingual_librispeech",
        "polish",
        create_mls_row,
        {"dev": True, "test": True, "train": False, "9_hours": True, "1_hours": False},
    ),
    "fleurs": (
        "google/fleurs",
        "en_us",
        create_fleurs_row,
        dict.fromkeys(["train", "validation", "test"], True),
    ),
    "aishell": (
        "carlot/AIShell",
        "default",
        create_aishell_row,
        dict.fromkeys(["train", "validation", "test"], True),
    ),
    "zeroth": ("Bingsu/zeroth-korean", "default", create_zeroth_row, {"train": True, "test": True}),
}


def encode_parquet(rows):
    dataset = datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))
    buffer = io.BytesIO()
    dataset.to_parquet(buffer)
    return buffer.getvalue().replace(b'"decode": false', b'"decode": true ')


def create_preset_repository(config, create_row, splits):
    files = {}
    for split_index, split in enumerate(splits):
        rows = []
        for number, text in enumerate(SENTENCES):
            speaker = 10 * split_index + number % 6
            path = (
                None
                if create_row is create_zeroth_row
                else f"BAC009S{speaker:04d}W{number:04d}.wav"
            )
            audio = encode_audio(generate_noise(100 * split_index + number), container="FLAC")
            rows.append(
                {"audio": {"bytes": audio, "path": path}, **create_row(text, speaker, number)}
            )
        files[f"{config}/{split}/0000.parquet"] = encode_parquet(rows)
    data_files = [{"split": split, "path": f"{config}/{split}/*"} for split in splits]
    configs = json.dumps([{"config_name": config, "data_files": data_files}])
    return files | {"README.md": f"---\nconfigs: {configs}\n---\n".encode()}


def create_other_repositories(local_path):
    clips = [encode_audio(generate_noise(seed)) for seed in range(12)]
    local_path.write_bytes(clips[0])
    rows = list(zip(range(12), SENTENCES, SPLITS, strict=True))
    audiofolder = {f"data/{split}/{n}.wav": clips[n] for n, _, split in rows}
    for name in set(SPLITS):
        lines = [f"{n}.wav,{text}\n" for n, text, split in rows if split == name]
        audiofolder[f"data/{name}/metadata.csv"] = "".join(["file_name,text\n", *lines]).encode()
    one_table = {f"{split}/{n}.wav": clips[n] for n, _, split in rows}
    lines = [f"{split}/{n}.wav,{text}\n" for n, text, split in rows]
    one_table["metadata.csv"] = "".join(["file_name,text\n", *lines]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in audiofolder.items():
            archive.writestr(name, content)
    parquet_rows = [
        {"audio": {"bytes": clips[n], "path": None}, "text": text, "split": split}
        for n, text, split in rows
    ]
    outside_row = f"{local_path},a file of the reader\n".encode()
    return {
        "audiofolder": audiofolder,
        "one-table": one_table,
        "zipped": {"corpus.zip": buffer.getvalue()},
        "split-column": {"data/train-00000-of-00001.parquet": encode_parquet(parquet_rows)},
        "outside": audiofolder
        | {"data/train/metadata.csv": audiofolder["data/train/metadata.csv"] + outside_row},
    }


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Return each command's summary or error by name, and the paths that the server sent."""
    directory = tmp_path_factory.mktemp("hub")
    repositories = {name: create_preset_repository(*layout) for name, *layout in PRESETS.values()}
    commands = {preset: [preset] for preset in PRESETS} | {
        "revision": ["zeroth", "data.revision=v9"]
    }
    for name, files in create_other_repositories(directory / "local.wav").items():
        repositories[f"lab/{name}"] = files
        commands[name] = ["default", f"data.source=lab/{name}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    with serve_repositories(repositories) as server:
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        environment["HF_HOME"] = str(directory / "hf")
        command = [sys.executable, "-c", RUNNER, json.dumps(commands), directory]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0 and not process.stderr, process.stderr
    return json.loads(process.stdout), server.fetched_paths


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_reads_only_its_splits_and_records_the_commit(preset, hub):
    results, fetched_paths = hub
    summary = results[preset]
    assert isinstance(summary, dict), summary
    name, config, _, splits = PRESETS[preset]
    assert summary["revision"] == COMMIT
    assert summary["lead_metric"] == ("cer" if preset == "aishell" else "wer")
    sizes = summary["splits"]
    assert sum(size["utterances"] for size in sizes.values()) == 12 * sum(splits.values())
    assert sizes["train"]["speakers"] == (0 if preset in ("fleurs", "zeroth") else 6)
    assert list(sizes)[2:] == [split for split in splits if split.startswith("test")]
    for split, is_used in splits.items():
        assert (f"{name}/{config}/{split}/0000.parquet" in fetched_paths) == is_used
        assert (split in [item["name"] for item in summary["unused"]]) != is_used


@pytest.mark.parametrize("name", ["audiofolder", "one-table", "zipped", "split-column", "outside"])
def test_other_layouts_give_the_same_corpus(name, hub):
    results, _ = hub
    assert isinstance(results[name], dict), results[name]
    assert [size["utterances"] for size in results[name]["splits"].values()] == [8, 2, 2]
    assert results[name]["fingerprint"] == results["audiofolder"]["fingerprint"]


def test_a_hub_dataset_cannot_read_local_files(hub):
    (clip,) = hub[0]["outside"]["splits"]["train"]["skipped_clips"]
    assert "outside the dataset" in clip["reason"]


def test_a_revision_that_does_not_exist_is_refused(hub):
    assert "data.revision" in hub[0]["revision"]
