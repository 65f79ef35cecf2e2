"""Typical errors of new users. Each message must name the cause and the next step."""

import io
import os
import signal
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import harness
from harness.conformance.synthetic import SENTENCES, synthesize_utterances
from tests import support

(MODEL,) = (support.ROOT / "tests/stored/v1").glob("runs/trials/*/*/model.safetensors")


@pytest.fixture
def get_error(tmp_path, monkeypatch, invoke_cli):
    """A function that runs a command line among invalid files, and returns its standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"RIFF" + bytes(999))))
    (tmp_path / "recordings").mkdir()
    (tmp_path / "mine.yaml").write_text("extends: default")
    (tmp_path / "notes.mp3").write_text("no audio " * 999)
    for name in ("empty.yaml", "empty.csv", "corpus.zip"):
        (tmp_path / name).touch()
    return lambda line: invoke_cli(*line.replace("MODEL", str(MODEL)).split(), status=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan recordings", "default data.source=recordings"),
        ("plan data.source=recordings default", "before its settings"),
        ("plan mine", "Did you mean mine.yaml"),
        ("plan empty.yaml", "is empty"),
        ("plan default family=ctc,las", "family=[a,b]"),
        ("plan default family=[ctc, las]", "no spaces"),
        ("plan default jobs=1", "--jobs 1"),
        ("plan default budget.epochs=", "budget.epochs=null"),
        ("plan default family=ctc las.attention=[dot,additive]", "changes no trial"),
        ("plan default decode.lm_order=[2,3]", "changes no trial"),
        ("plan default decode.lm_text=empty.csv", "Set decode.lm"),
        ("run default name=mine", "--name mine"),
        ("run default slurm.partition=gpu", "--executor slurm"),
        ("data default data.source=recordigns", "Did you mean recordings"),
        ("data default data.source=corpus.zip", "unpacked"),
        ("data default data.source=empty.csv", "is empty"),
        ("data an4 data.archive=notes.mp3", ".tar.gz"),
        ("data default --workdir mine.yaml/below", "--workdir"),
        ("report recordings", "such as reports/quickstart"),
        ("evaluate MODEL default decode.beam=[1,8]", "one value"),
        ("transcribe notes.mp3 MODEL", "first argument"),
        ("transcribe MODEL recordings", "is a directory"),
        ("transcribe MODEL notes.mp3", "not readable as"),
        ("transcribe MODEL -", "raw 16 kHz"),
    ],
)
def test_an_invalid_command_line(line, message, get_error):
    lines = get_error(line).splitlines()
    (error,) = [text for text in lines if not text.startswith("Preparing")]
    assert error.startswith("Error: ") and message in error


def test_an_unknown_field_is_refused_before_any_file_is_written(get_error, tmp_path):
    assert "Did you mean budget.epochs" in get_error("run quickstart budget.epoch=1")
    assert not (tmp_path / "runs").exists() and not (tmp_path / "reports").exists()


def test_windows_gets_a_message_before_any_import_can_fail(get_error, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(harness.errors, "sys", SimpleNamespace(platform="win32"))
        assert "WSL" in get_error("run quickstart")
        with pytest.raises(harness.InputError, match="WSL"):
            harness.run("quickstart")


def test_the_mp3_decoder_prints_no_diagnostics(invoke_cli, tmp_path):
    soundfile.write(buffer := io.BytesIO(), np.ones(64_000) / 9, 16_000, format="MP3")
    (tmp_path / "truncated.mp3").write_bytes(buffer.getvalue()[:1500])
    output = invoke_cli("transcribe", MODEL, tmp_path / "truncated.mp3", status=2)
    assert len(output.err.splitlines()) == 1


def test_waveforms_in_python():
    model = harness.load_recognizer(MODEL)
    samples = synthesize_utterances()[0].waveform
    valid = [samples.tolist(), samples.astype(float), (samples * 32767).astype(np.int16)]
    assert model.transcribe(valid) == [SENTENCES[0]] * 3 and model.transcribe([]) == []
    for invalid in (samples, ["a.wav"], [samples[None]], [samples * np.nan], [samples.astype(int)]):
        for function in (model.transcribe, model.session().push):
            with pytest.raises(harness.InputError):
                function(invalid)


@pytest.mark.parametrize("jobs", [-1, 0, "1"])
def test_jobs_in_python(jobs, tmp_path):
    with pytest.raises(harness.InputError, match="whole number"):
        harness.run("quickstart", jobs=jobs, workdir=tmp_path)


def test_ctrl_c_while_the_first_worker_loads(experiment, tmp_path):
    with support.start_harness("run", experiment(), "--workdir", tmp_path) as process:
        next(line for line in process.stderr if line.startswith("Trials"))
        time.sleep(0.7)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read() == "Stopped. The same command resumes.\n"
        assert process.wait() == 130
