"""The `model` artifact."""

import base64
import io
import json
import sys
import urllib.request
import zipfile

import mlflow.pyfunc
import pandas as pd
import pytest
import soundfile

import harness
from harness.conformance.synthetic import SENTENCES, synthesize_utterances
from harness.recognizer.model import Recognizer
from harness.recognizer.model_file import save_model
from harness.tracking.model_artifact import save_pyfunc_model
from tests.support import ROOT
from tests.tracking.support import create_trial, find_runs, log_trials, run_mlflow_server

STORED_MODEL = ROOT / "tests/stored/v1/families/rnnt.safetensors"


def encode_audio(waveform, audio_format="FLAC"):
    soundfile.write(buffer := io.BytesIO(), waveform, 16_000, format=audio_format)
    return buffer.getvalue()


def test_mlflow_serves_a_runs_model_from_another_directory(store, tmp_path):
    log_trials(store.workdir, create_trial())
    (run,) = find_runs(store)
    (store.workdir / "runs/trials").rename(tmp_path / "moved-trials")
    clips = [encode_audio(utterance.waveform) for utterance in synthesize_utterances()[::2]]
    records = [{"audio": base64.b64encode(clip).decode()} for clip in clips]
    arguments = ["models", "serve", "-m", f"runs:/{run.info.run_id}/model", "--env-manager=local"]
    with run_mlflow_server(*arguments, directory=tmp_path, MLFLOW_TRACKING_URI=store.uri) as url:
        body = json.dumps({"dataframe_records": records}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/invocations", body, headers)
        with urllib.request.urlopen(request) as response:
            predictions = json.load(response)["predictions"]
    assert predictions == [{"text": sentence} for sentence in SENTENCES[::2]]


def test_predict_keeps_the_index_and_names_an_undecodable_row(tmp_path):
    save_pyfunc_model(STORED_MODEL, {"family": "rnnt"}, tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    clip = encode_audio(synthesize_utterances()[1].waveform, "WAV")
    transcripts = model.predict(pd.DataFrame({"audio": [clip]}, index=["a"]))
    assert transcripts.to_dict() == {"text": {"a": SENTENCES[1]}}
    with pytest.raises(harness.InputError, match="row 1"):
        model.predict(pd.DataFrame({"audio": [clip, b"not audio"]}))


def test_the_requirements_name_the_bundled_wheel_of_the_running_code(tmp_path):
    save_pyfunc_model(STORED_MODEL, {"family": "rnnt"}, tmp_path / "model")
    requirements = (tmp_path / "model/requirements.txt").read_text().splitlines()
    (wheel_path,) = [line for line in requirements if "harness" in line]
    with zipfile.ZipFile(tmp_path / "model" / wheel_path) as wheel:
        assert wheel.read("harness/api/pyfunc.py") == (ROOT / "harness/api/pyfunc.py").read_bytes()
        (metadata_name,) = [name for name in wheel.namelist() if name.endswith("/METADATA")]
        assert b"Requires-Dist: torch" in wheel.read(metadata_name)


def test_a_model_includes_the_modules_of_a_users_family(tmp_path, monkeypatch):
    package_directory = tmp_path / "source/my_lab"
    package_directory.mkdir(parents=True)
    (package_directory / "__init__.py").touch()
    (package_directory / "base.py").write_text(
        "from harness.families import find_family\nclass Base(find_family('rnnt')): pass\n"
    )
    (package_directory / "family.py").write_text(
        "from my_lab.base import Base\nclass Mine(Base): pass\n"
    )
    monkeypatch.syspath_prepend(package_directory.parent)
    stored = harness.load_recognizer(STORED_MODEL)
    spec = stored.spec.model_copy(update={"family": "my_lab.family:Mine"})
    recognizer = Recognizer(spec, stored.tokens)
    recognizer.load_state_dict(stored.state_dict())
    save_model(recognizer, tmp_path / "model.safetensors")
    save_pyfunc_model(tmp_path / "model.safetensors", {"family": spec.family}, tmp_path / "model")

    package_directory.parent.rename(tmp_path / "moved-source")
    for name in ("my_lab", "my_lab.base", "my_lab.family"):
        del sys.modules[name]
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    clip = encode_audio(synthesize_utterances()[0].waveform)
    assert model.predict(pd.DataFrame({"audio": [clip]}))["text"][0] == SENTENCES[0]
