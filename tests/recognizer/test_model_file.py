import json
import pickle
import sys

import pytest
import safetensors.torch
import torch

from harness.conformance.synthetic import create_tiny_model
from harness.errors import InputError
from harness.recognizer.model_file import load_model, save_model


def save_edited_model(path, edit_description):
    save_model(create_tiny_model("ctc", {}, {}), path)
    with safetensors.safe_open(path, "pt") as stored:
        description = json.loads(stored.metadata()["harness"])
    edit_description(description)
    safetensors.torch.save_file(
        safetensors.torch.load(path.read_bytes()), path, {"harness": json.dumps(description)}
    )
    return path


def test_a_pickle_is_not_loaded(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="not a harness model"):
        load_model(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_a_file_cannot_have_a_module_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="If you trust"):
        load_model(
            save_edited_model(tmp_path / "model", lambda d: d["spec"].update(family="planted:X"))
        )
    assert "planted" not in sys.modules


def test_a_later_format_is_named(tmp_path):
    with pytest.raises(InputError, match="format version 99"):
        load_model(save_edited_model(tmp_path / "model", lambda d: d.update(format_version=99)))


def test_a_file_cannot_have_an_encoder_imported(tmp_path):
    path = save_edited_model(
        tmp_path / "model", lambda d: d["spec"]["encoder"].update(kind="planted:X")
    )
    with pytest.raises(InputError, match="--encoder planted:X"):
        load_model(path)


def test_tied_weights_are_saved(tmp_path):
    model = create_tiny_model("ctc", {}, {})
    model.encoder.layers[2].feed_forward = model.encoder.layers[1].feed_forward
    save_model(model, tmp_path / "model")
    torch.testing.assert_close(load_model(tmp_path / "model").state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["do"], (False, False)), (["Do"], (True, False)), (["do,"], (False, True))],
)
def test_a_version_1_model_gets_the_normalizer_of_its_vocabulary(words, expected, tmp_path):
    def convert_to_version_1(description):
        del description["normalizer"]
        description["format_version"] = 1
        description["tokens"]["words"] = words

    normalizer = load_model(save_edited_model(tmp_path / "model", convert_to_version_1)).normalizer
    assert (normalizer.name, normalizer.keep_case, normalizer.keep_punctuation) == ("v1", *expected)
