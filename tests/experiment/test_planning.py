import pandas as pd
import pytest
import torch

from harness.errors import InputError
from harness.experiment.executors.local import assign_devices
from harness.experiment.planning import corpus_artifacts, planner
from harness.experiment.trial_training import build_trainer
from harness.family_catalog import FAMILIES
from harness.nets.encoders import KINDS
from tests.support import ROOT

RECOGNIZER_FAMILIES = [name for name in FAMILIES if name != "trigger"]
(STORED_MODEL,) = ROOT.glob("tests/stored/v1/runs/trials/*/*/model.safetensors")


def test_every_family_and_encoder_is_sized_within_two_percent(plan_trials):
    trials = plan_trials(
        {"family": RECOGNIZER_FAMILIES, "encoder.kind": list(KINDS), "budget.parameters": 400_000},
        encoder={"width": None, "layers": None},
    )
    assert len(trials) == len(RECOGNIZER_FAMILIES) * len(KINDS)
    for trial in trials:
        assert trial.parameters == pytest.approx(400_000, rel=0.02)
    trainer = build_trainer(trials[-1], torch.device("cpu"))
    assert trainer.model.count_parameters() == trials[-1].parameters


def test_without_a_parameter_budget_all_families_have_one_encoder(plan_trials):
    trials = plan_trials({"family": RECOGNIZER_FAMILIES, "budget.parameters": None})
    assert len({trial.spec.encoder.model_dump_json() for trial in trials}) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["family=mocha", "budget.parameters=20000"], "mocha needs at least"),
        (["data.train_hours=5"], "has only"),
        (["evaluation.group_by=[accent]"], "no column"),
        ([f"training.init_from={STORED_MODEL}", "tokens.kind=char"], "has word"),
    ],
)
def test_settings_that_the_corpus_or_budget_rules_out_are_refused(overrides, message, plan_trials):
    with pytest.raises(InputError, match=message):
        plan_trials(overrides)


@pytest.mark.parametrize(
    ("override", "changed_stage"),
    [
        ("training.checkpoint_seconds=1", None),
        ("training.threads=2", None),
        ("training.workers=1", None),
        ("data.name=x", None),
        ("slurm.minutes=5", None),
        ("decode.beam=9", "decoding"),
        ("decode.chunk_ms=80", "decoding"),
        ("hybrid.decode_ctc_weight=0.5", "decoding"),
        ("evaluation.conditions=[reverb]", "decoding"),
        ("seeds=[1]", "training"),
        ("hybrid.ctc_weight=0.5", "training"),
        ("aids=false", "training"),
        ("data.train_hours=0.005", "training"),
        ("data.normalizer=v1", "training"),
        ("augment.warp=0.1", "training"),
    ],
)
def test_keys_cover_exactly_what_decides_each_stage(override, changed_stage, plan_trials):
    file = {"family": "hybrid", "budget": {"parameters": None}}
    (original,) = plan_trials(**file)
    (trial,) = plan_trials([override], **file)
    assert (trial.training_directory != original.training_directory) == (
        changed_stage == "training"
    )
    assert (trial.directory != original.directory) == (changed_stage is not None)


def test_under_a_budget_in_seconds_the_key_covers_threads_and_device(plan_trials):
    trials = plan_trials(["budget.seconds=5", "training.threads=[1,2]"])
    trials += plan_trials(["budget.seconds=5"], device_type="cuda")
    assert len({trial.training_directory for trial in trials}) == 3


@pytest.mark.parametrize("artifact", ["features", "word_times", "lm"])
def test_keys_cover_the_revision_of_each_artifact(artifact, plan_trials, monkeypatch):
    original_name = plan_trials(["decode.lm=ngram"])[0].name
    monkeypatch.setitem(corpus_artifacts.ARTIFACT_REVISIONS, artifact, -1)
    assert plan_trials(["decode.lm=ngram"])[0].name != original_name


def test_keys_cover_the_content_of_files_and_of_grouped_columns(plan_trials, corpus_copy):
    lm_text = corpus_copy.parent / "text.txt"
    table = pd.read_csv(corpus_copy / "metadata.csv")
    overrides = {"data.source": corpus_copy, "evaluation.group_by": ["accent"]}
    overrides |= {"decode.lm": "ngram", "decode.lm_text": lm_text}
    trials = []
    for text, accent in [("one", "north"), ("two", "north"), ("two", "southern")]:
        lm_text.write_text(text)
        table.assign(Accent=accent).to_csv(corpus_copy / "metadata.csv", index=False)
        trials += plan_trials(overrides)
        assert trials[-1].name  # computes the key while the files have this content
    assert len({trial.name for trial in trials}) == 3
    assert len({trial.training_directory for trial in trials}) == 1


def test_with_random_chunks_the_chunk_size_needs_no_new_training(plan_trials):
    encoder = {"kind": "conformer", "random_chunks_ms": [160, None], "chunk_ms": [160, None]}
    chunked, full = plan_trials(encoder=encoder, budget={"parameters": None})
    assert chunked.training_directory == full.training_directory and chunked.name != full.name
    assert (chunked.streaming, full.streaming) == (True, False)


def test_an_initial_model_supplies_tokens_and_sizes(plan_trials):
    overrides = [f"training.init_from={STORED_MODEL}", "budget.parameters=null"]
    (trial,) = plan_trials(overrides, tokens={"kind": "word"})
    assert (trial.parameters, trial.spec.encoder.hidden) == (29_989, 144)


def test_the_automatic_recipe_yields_to_every_explicit_setting(plan_trials, monkeypatch):
    suggestions = {
        "budget.epochs": 9,  # budget.steps is set
        "training.batch_seconds": 60,  # would disable training.batch_size
        "encoder.hidden": 64,  # contradicts budget.parameters
        "tokens.kind": "char",
        "mocha.chunk": 2,
        "encoder.dropout": 0.2,
        "decode.lm": "ngram",
    }
    monkeypatch.setattr(planner, "suggest_settings", lambda *_: suggestions)
    (automatic,) = plan_trials(recipe="auto")
    (explicit,) = plan_trials(["encoder.dropout=0.2", "decode.lm=ngram"])
    assert automatic.settings == explicit.settings and automatic.name == explicit.name


def test_trials_are_distributed_over_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(torch.cuda.device_count()))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    assert assign_devices("cuda", None, 1, rank_count=2) == ["cuda:0", "cuda:2"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match="ranks is 3"):
        assign_devices("cuda", None, 1, rank_count=3)
    assert assign_devices("cuda", None, 1) == ["cuda:0", "cuda:1"]
    assert assign_devices("cuda", 3, 1) == ["cuda:0", "cuda:1", "cuda:0"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match="sees no GPU"):
        assign_devices("cuda", None, 1)
