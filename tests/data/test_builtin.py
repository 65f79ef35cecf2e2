import dataclasses
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from harness.aligner.word_times import align_utterances
from harness.data.builtin import COMMANDS_DIRECTORY, an4, archive, fsdd, librispeech
from harness.data.options import DataOptions, is_same_corpus
from harness.data.prepare import prepare_corpus
from harness.errors import InputError
from tests.data.corpus_builders import count_clips, encode_audio, generate_noise, write_file

LIBRISPEECH_SPLITS = {
    "train": ["train-clean-5", "dev-other"],
    "dev": "dev-clean",
    "test": "test-clean",
}


def write_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as output:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            output.addfile(member, io.BytesIO(content))


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    return prepare_corpus(DataOptions(source="commands"), tmp_path_factory.mktemp("commands"))


def test_commands_is_small_labeled_and_disjoint(commands):
    info = commands.info
    test = info["splits"]["test"]
    assert sum(path.stat().st_size for path in COMMANDS_DIRECTORY.iterdir()) <= 10_000_000
    assert info["synthetic"] and test["speakers"] >= 20 and test["words"] >= 2500
    assert 0.9 < sum(split["hours"] for split in info["splits"].values()) < 1.3
    assert not any(
        pair[kind] for pair in info["overlaps"] for kind in ("speakers", "sentences", "audio")
    )


def test_the_aligner_finds_the_exact_word_ends_of_commands_within_40_ms(commands):
    test = commands.get_split("test")
    errors = align_utterances(commands, test.index)["word_ends"] - test["word_ends"]
    assert np.median(np.abs(np.concatenate(list(errors)))) <= 0.04


def test_an_fsdd_word_excludes_the_silence_in_its_recording():
    word = np.concatenate([np.full(480, 0.001), np.full(1600, 0.5), np.full(4000, 0.001)])
    files = {f"recordings/{digit}_a_0.wav": encode_audio(word) for digit in (1, 2)}
    (row,) = fsdd.create_digit_strings(files, "test")
    edges = (np.flatnonzero(np.diff(row["audio"]["array"] > 0.25)) + 1) / 16_000
    assert row["word_starts"] == pytest.approx(edges[0::2])
    assert row["word_ends"] == pytest.approx(edges[1::2])


def test_fsdd_strings_use_each_take_once_and_have_exact_word_times():
    files = {
        f"recordings/{digit}_{speaker}_{take}.wav": encode_audio(
            np.full(800 + take, (digit + 1) / 20)
        )
        for digit in range(10)
        for speaker in "ab"
        for take in range(12)
    }
    for split, takes in {"test": range(5), "dev": range(5, 10), "train": range(10, 12)}.items():
        used = []
        for row in fsdd.create_digit_strings(files, split):
            samples = row["audio"]["array"]
            starts = np.array(row["word_starts"])
            ends = np.array(row["word_ends"])
            pauses = starts - np.append(0, ends[:-1])
            assert 2 <= len(starts) <= 7 and pauses.min() >= 0.05 and pauses.max() <= 0.3
            assert -81 < 20 * np.log10(samples[:800].std()) < -49
            for word, start, end in zip(
                row["text"].split(), starts * 16_000, ends * 16_000, strict=True
            ):
                level = samples[round(start) : round(end)].mean()
                assert level == pytest.approx((fsdd.DIGITS.index(word) + 1) / 20, abs=0.002)
                used.append((row["speaker"], word, round(end - start) - 800))
        assert sorted(used) == sorted(
            (speaker, word, take) for speaker in "ab" for word in fsdd.DIGITS for take in takes
        )


def test_an4_is_verified_by_content_and_holds_out_whole_speakers(tmp_path, monkeypatch):
    names = {"train": [f"a/s{n // 2:02d}/u{n}" for n in range(40)], "test": ["b/t/u"]}
    files = {
        f"wav/{name}.wav": encode_audio(generate_noise(seed))
        for seed, name in enumerate(names["train"] + names["test"])
    }
    files["etc/an4.dic"] = b"GO G OW"
    for split, split_names in names.items():
        files[f"etc/an4_{split}.fileids"] = "\n".join(split_names).encode()
        files[f"etc/an4_{split}.transcription"] = b"<s> GO ON </s> (u)\n" * len(split_names)
    path = tmp_path / "an4.tar.gz"
    write_archive(
        path, {f"an4-abc/{name}": data for name, data in (files | {"README": b""}).items()}
    )
    with pytest.raises(InputError, match="does not hold the expected corpus"):
        prepare_corpus(DataOptions(source="an4", archive=str(path)), tmp_path / "cache")
    checksum = archive.compute_checksum(files)
    monkeypatch.setattr(an4, "ARCHIVE", dataclasses.replace(an4.ARCHIVE, checksum=checksum))
    monkeypatch.setattr(archive.GitHubArchive, "url", path.as_uri())
    corpus = prepare_corpus(DataOptions(source="an4"), tmp_path / "cache")
    assert set(corpus.get_split("dev").speaker) == {"s05", "s15"}
    assert len(corpus.get_split("train")) == 36 and set(corpus.index.text) == {"go on"}


@pytest.fixture
def openslr(tmp_path, monkeypatch):
    """Serve one-clip archives on loopback, and yield the list of requested paths."""
    archives = {}
    for speaker, (name, entry) in enumerate(librispeech.ARCHIVES.items()):
        chapter = f"LibriSpeech/{name}/{speaker}/7/{speaker}-7"
        files = {
            f"{chapter}-0000.flac": encode_audio(generate_noise(speaker), container="FLAC"),
            f"{chapter}.trans.txt": f"{speaker}-7-0000 WE'RE HERE\n".encode(),
            "LibriSpeech/SPEAKERS.TXT": f";ID |SEX|\n{speaker} | F | {name}\n".encode(),
        }
        path = tmp_path / "server" / str(entry.resource) / f"{name}.tar.gz"
        write_archive(path, files)
        digest = hashlib.new(entry.algorithm, path.read_bytes()).hexdigest()
        archives[name] = entry._replace(digest=digest)
        for file_name, content in files.items():
            write_file(tmp_path / file_name, content)
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "server")) as server:
        monkeypatch.setattr(librispeech, "ARCHIVES", archives)
        monkeypatch.setattr(librispeech, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield requested_paths
        server.shutdown()


def test_librispeech_downloads_the_named_splits_once_and_equals_a_local_copy(openslr, tmp_path):
    options = DataOptions(source="librispeech", splits=LIBRISPEECH_SPLITS)
    corpus = prepare_corpus(options, tmp_path / "cache")
    prepare_corpus(options.model_copy(update={"keep_case": True}), tmp_path / "cache")
    expected = ["/12/dev-clean", "/12/dev-other", "/12/test-clean", "/31/train-clean-5"]
    assert sorted(openslr) == [f"{path}.tar.gz" for path in expected]
    assert count_clips(corpus) == {"train": 2, "dev": 1, "test": 1}
    assert set(corpus.index["text"]) == {"we're here"} and set(corpus.index["metadata.sex"]) == {
        "F"
    }
    source = str(tmp_path / "LibriSpeech")
    local = prepare_corpus(options.model_copy(update={"source": source}), tmp_path / "cache")
    assert local.info["split_keys"] == corpus.info["split_keys"]
    assert "Panayotov" in corpus.info["credit"] and "Panayotov" in local.info["credit"]
    assert {item["name"] for item in local.info["unused"]} > {"test-other", "train-clean-100"}
    assert is_same_corpus("librispeech", source) and not is_same_corpus("librispeech", "an4")


def test_librispeech_refuses_a_damaged_download_and_retries_it(openslr, tmp_path):
    options = DataOptions(source="librispeech", splits={"test": "test-clean"})
    path = tmp_path / "server" / "12" / "test-clean.tar.gz"
    content = path.read_bytes()
    path.unlink()
    with pytest.raises(InputError, match=r"Cannot download.*404"):
        prepare_corpus(options, tmp_path / "cache")
    path.write_bytes(content[:-9])
    with pytest.raises(InputError, match="checksum"):
        prepare_corpus(options, tmp_path / "cache")
    path.write_bytes(content)
    assert count_clips(prepare_corpus(options, tmp_path / "cache")) == {"test": 1}


def test_librispeech_reads_local_archives_without_a_download(openslr, tmp_path):
    directory = tmp_path / "server" / "12"
    options = DataOptions(
        source="librispeech", archive=str(directory), splits={"test": "dev-other"}
    )
    assert count_clips(prepare_corpus(options, tmp_path / "cache")) == {"test": 1}
    assert not openslr and (directory / "dev-other.tar.gz").is_file()
