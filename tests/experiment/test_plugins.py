"""Errors in a user's own family or encoder are named before any training."""

import re
import sys

import pytest
import torch

from harness.conformance.synthetic import (
    compute_losses,
    create_tiny_model,
    create_training_batch,
    synthesize_utterances,
)
from harness.errors import InputError
from harness.experiment.planning.plugins import validate_plugins
from tests.support import ROOT

FAMILY_CODE = (ROOT / "examples/transformer.py").read_text()
ENCODER_CODE = (ROOT / "examples/gru_encoder.py").read_text()
NO_SIZES = {"encoder": {"layers": None}, "budget": {"parameters": None}}


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name, code: (tmp_path / f"{name}.py").write_text(code)
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def run_family(family):
    ctc_model = create_tiny_model("ctc", {}, {})
    validate_plugins(ctc_model.spec.model_copy(update={"family": family}), ctc_model.tokens, None)
    model = create_tiny_model(family, {}, {}).eval()
    compute_losses(model, create_training_batch(model, synthesize_utterances()))
    model.transcribe([utterance.waveform for utterance in synthesize_utterances()])


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("from typing import ClassVar", "undefined", r"NameError.*\(broken.py, line \d\)"),
        ('{"smoothing": Aid', '{"smothing": Aid', "AIDS names smothing"),
        ('("labels_per_frame",)', '("labels",)', "DECODING names labels"),
        ("    Options = TransformerOptions", "", "Set Options"),
        ("super().__init__(options, setup)", "pass", re.escape("Call super().__init__")),
        ("setup.width", "setup.dim", r"no attribute 'dim' \(broken.py, line"),
        ("def search", "def serch", "abstract method.*search"),
        ("    streams = False", "", "Set streams = False"),
        ("self.options.smoothing)", "0.0).mean()", "one loss for each utterance"),
        ("[:, -1], state", "[:, -1]", "must return the log-probabilities and the state"),
        ("class Transformer(", "class TransFormer(", "Did you mean TransFormer"),
    ],
)
def test_an_error_in_a_familys_code(original, replacement, message, write_module):
    assert original in FAMILY_CODE
    write_module("broken", FAMILY_CODE.replace(original, replacement))
    with pytest.raises(InputError, match=message):
        run_family("broken:Transformer")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.py:A", r"or \.py"), ("a.A", "module:Class"), ("nowhere:A", "PYTHONPATH")],
)
def test_an_error_in_a_familys_name(name, message):
    with pytest.raises(InputError, match=message):
        run_family(name)


def test_a_streaming_search_refuses_a_state_that_grows():
    model = create_tiny_model("examples.hat:HAT", {}, {}).eval()
    model.family.feed = lambda state, _: tuple(torch.cat([part, part], 1) for part in state)
    with pytest.raises(InputError, match="only a LabelSearch"):
        model.transcribe([utterance.waveform for utterance in synthesize_utterances()])


@pytest.mark.parametrize(
    ("field", "code", "base"),
    [("family", FAMILY_CODE, "Transformer"), ("encoder.kind", ENCODER_CODE, "GRUEncoder")],
    ids=["family", "encoder"],
)
def test_a_change_in_an_imported_file_changes_the_key(field, code, base, write_module, plan_trials):
    write_module("parent", code)
    write_module("child", f"from parent import {base}\nclass Child({base}): pass")
    original = plan_trials({field: "child:Child"}, **NO_SIZES)[0].training_directory
    write_module("parent", code + "\nCHANGED = True\n")
    assert plan_trials({field: "child:Child"}, **NO_SIZES)[0].training_directory != original


def test_an_encoders_options_are_a_section_and_can_be_a_factor(plan_trials):
    overrides = ["encoder.kind=examples.gru_encoder:GRUEncoder", "gruencoder.layers=[1,2]"]
    trials = plan_trials(overrides)
    assert [trial.spec.encoder.options for trial in trials] == [{"layers": 1}, {"layers": 2}]
    assert trials[0].settings.export_experiment()["gruencoder"] == {"layers": 1}
    assert all(trial.parameters == pytest.approx(40_000, rel=0.02) for trial in trials)
    assert all(trial.streaming for trial in trials) and trials[0].name != trials[1].name


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("setup.input_size", "setup.dim", r"the encoder broken:GRUEncoder.*\(broken.py, line"),
        ("    Options = GRUOptions", "", "Set Options"),
    ],
)
def test_an_error_in_an_encoders_code(original, replacement, message, write_module, plan_trials):
    write_module("broken", ENCODER_CODE.replace(original, replacement))
    with pytest.raises(InputError, match=message):
        plan_trials(["encoder.kind=broken:GRUEncoder"])


def test_a_waveform_encoder_disables_spectral_augmentation(write_module, plan_trials):
    write_module(
        "raw", ENCODER_CODE.replace("GRUOptions\n", "GRUOptions\n    input_kind = 'waveform'\n")
    )
    (trial,) = plan_trials(["encoder.kind=raw:GRUEncoder"], **NO_SIZES)
    assert (trial.settings.augment.tempo, trial.settings.augment.gain_db) == (0, 0)
    with pytest.raises(InputError, match=r"features\.mels is not used"):
        plan_trials(["encoder.kind=raw:GRUEncoder", "features.mels=80"], **NO_SIZES)
