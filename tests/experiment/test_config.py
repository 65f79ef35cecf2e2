import json

import pytest

from harness.errors import InputError
from harness.experiment.config.effects import expand_effective_sweep
from harness.experiment.config.loader import list_shipped_experiments, load_experiment

MANY_LEVELS = list(range(1, 999))


@pytest.fixture
def load_points(tmp_path):
    def expand_text(text, *overrides, studies=()):
        (tmp_path / "e.yaml").write_text(text)
        return expand_effective_sweep(load_experiment(str(tmp_path / "e.yaml"), overrides), studies)

    return expand_text


@pytest.mark.parametrize("name", list_shipped_experiments())
def test_every_shipped_experiment_is_valid_and_has_the_headline_study(name):
    assert "families" in {
        point.study for point in expand_effective_sweep(load_experiment(name), ())
    }


def test_every_chosen_study_is_run_once_in_the_files_order(load_points):
    text = "family: ctc\nstudies: {a: {}, b: {}, c: {}}"
    assert [point.study for point in load_points(text, studies=["c", "a", "c"])] == ["a", "c"]
    with pytest.raises(InputError, match="no study d"):
        load_points(text, studies=["d", "a"])


def test_precedence_is_command_line_then_study_then_file_then_parent(load_points, tmp_path):
    (tmp_path / "parent.yaml").write_text(
        "family: ctc\nencoder: {layers: 1, width: 16, downsampling: 1, look_ahead_ms: "
        "10}\nstudies: {old: {}}"
    )
    text = (
        "extends: parent.yaml\nencoder: {width: 24, downsampling: 2, look_ahead_ms: "
        "20}\nstudies:\n  s: {encoder.downsampling: 3, encoder: {look_ahead_ms: [30, 50]}}"
    )
    (point,) = load_points(text, "encoder.look_ahead_ms=40")
    encoder = point.settings.encoder
    assert (
        point.study,
        encoder.layers,
        encoder.width,
        encoder.downsampling,
        encoder.look_ahead_ms,
    ) == ("s", 1, 24, 3, 40)


def test_a_new_unit_clears_the_others_and_a_new_source_clears_the_rest_of_data(load_points):
    text = "family: ctc\nbudget: {parameters: 9000, epochs: 3}\ndata: {source: a/b, config: x}"
    settings = load_points(text, "budget.seconds=5", "data.source=an4")[0].settings
    assert (settings.budget.unit, settings.budget.parameters, settings.data.config) == (
        "seconds",
        9000,
        None,
    )
    assert load_points(text, "data.source=a/b")[0].settings.data.config == "x"


def test_paths_are_relative_to_their_file_and_scalars_follow_yaml_1_2(load_points, tmp_path):
    (tmp_path / "audio").mkdir()
    settings = load_points(
        "family: ctc\ndata: {source: audio, config: no, name: 2024-01-01}\n"
        "training: {learning_rate: 1e-3}"
    )[0].settings
    assert (settings.data.source, settings.data.config) == (str(tmp_path / "audio"), "no")
    assert (settings.data.name, settings.training.learning_rate) == ("2024-01-01", 0.001)


def test_a_factor_multiplies_only_the_families_that_it_affects(load_points):
    points = load_points("seeds: [0, 1]\nstudies: {s: {family: [ctc, mocha], mocha.chunk: [1, 2]}}")
    assert [(point.settings.family, point.factors["mocha.chunk"]) for point in points[::2]] == [
        ("ctc", None),
        ("mocha", 1),
        ("mocha", 2),
    ]


def test_a_factor_can_set_several_fields_and_the_corpus_can_be_one(load_points):
    points = load_points(
        "family: ctc\nstudies: {s: {data: [{source: an4}, {source: a/b, config: pl}], encoder: "
        "[{kind: conv}, {kind: conformer, self_attention: full}]}}"
    )
    assert [point.factors["data"] for point in points[::2]] == ["an4", "b-pl"]
    assert [point.settings.encoder.has_full_context for point in points[:2]] == [False, True]


def test_aids_false_turns_off_every_aid(load_points):
    assert all(
        point.settings.family_options.get_active_aids() for point in load_points("aids: true")
    )
    assert not any(
        point.settings.family_options.get_active_aids() for point in load_points("aids: false")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("encoder: {downsamplng: 2}", "Did you mean encoder.downsampling"),
        ("studies: {s: {window_ms: [80]}}", "Did you mean neural_transducer.window_ms"),
        ("budgets: {epochs: 1}", "Did you mean budget.epochs"),
        ("seed: 1", "Did you mean seeds"),
        ("family: rnn-t", "Did you mean rnnt"),
        ("family: nowhere:Thing", "PYTHONPATH"),
        ("encoder: lstm", "It is a section"),
        ("encoder: {kind: conformr}", "Did you mean conformer"),
        ("family: ctc\nneural_transducer: {attention: mpl}", "Did you mean mlp"),
        ("encoder: {downsampling: 17}", "encoder.downsampling cannot be 17"),
        ("budget: {epochs: 1, steps: 1}", "exactly one"),
        ("budget: {parameters: 9000}\nencoder: {hidden: 9}", "decides encoder.hidden"),
        ("hybrid: {ctc_weight: 0, decode_ctc_weight: 0.3}", "untrained"),
        ("neural_transducer: {history: labels, attention: lstm}", "needs history: alignment"),
        ("encoder: {self_attention: full}", "conv encoder has none"),
        (
            "studies: {s: {family: ctc, las.attention: [dot, additive]}}",
            "las.attention changes no trial",
        ),
        ("studies: {s: {family: ctc, decode.length_exponent: [0, 1]}}", "changes no trial"),
        ("studies: {s: {family: []}}", "empty list"),
        ("family: imported", "set imported.hypotheses"),
        ("family: ctc\npretrained: {update_ms: 1}", "pretrained.update_ms cannot be 1"),
        ("family: ctc\nencoder: {options: {a: 1}}", "no field encoder.options"),
        ("family: trigger\nevaluation: {trigger_word: a}\ntrigger: {word: b}", "trigger.word"),
        ("seeds: []", "seeds is empty"),
        ("seeds: [0]\nseeds: [1]", "line 2: the key seeds is repeated"),
        ("budget: {epochs: 1}\nbudget.epochs: 2", "twice"),
        ("budget:\n\tepochs: 1", "line 2"),
        ("- a", "name: value"),
        ("extends: e.yaml", "extends itself"),
        ("extends: quikstart", "Did you mean quickstart"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: " + "[" * 5000, "nested"),
        ("a: &a [*a]", "levels"),
        ("#" * 200_000, "limit of 100,000"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1]\n"
            + "".join(
                f"{b}: &{b} [{f'*{a},' * 20}]\n" for a, b in zip("abcde", "bcdef", strict=True)
            ),
            "values",
        ),
        (
            f"studies: {{s: {{decode.beam: {MANY_LEVELS}, decode.chunk_ms: {MANY_LEVELS}}}}}",
            "limit is 5,000",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_file_is_refused_with_its_cause(load_points, text, message):
    with pytest.raises(InputError, match=message):
        load_points(text)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("family: mocha", ["aids=false", "mocha.quantity_weight=1"], "aids is false"),
        ("family: mocha\naids: false\nmocha: {quantity_weight: 1}", [], "aids is false"),
        ("family: ctc", ["decode.lm_bonus=1"], "decode.lm_bonus is not used.*Set decode.lm"),
        ("family: ctc\ndecode: {lm_weight: 0.5}", [], "decode.lm_weight is not used"),
        ("studies: {s: {family: ctc, las.size: 32}}", [], "study s: las.size is not used"),
        ("family: ctc", ["mocha.chunk=3"], "does not apply to ctc"),
        ("family: ctc", ["tokens.kind=char", "tokens.size=50"], "tokens.size is not used"),
        ("family: ctc", ["augment.min_snr_db=0"], "augment.min_snr_db is not used"),
        ("family: ctc", ["encoder.pretrained=a/b", "augment.warp=0.1"], "needs log-mel"),
        ("family: ctc", ["training.batch_seconds=9", "training.batch_size=3"], "batch_size"),
        ("family: pretrained", ["decode.beam=8"], "does not apply to pretrained"),
        ("family: imported", ["imported.hypotheses=h", "evaluation.conditions=[reverb]"], "cond"),
    ],
)
def test_a_setting_without_effect_is_refused(load_points, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load_points(text, *overrides)


def test_a_setting_must_act_in_the_selected_studies(load_points):
    text = "family: ctc\nstudies: {plain: {}, fused: {decode.lm: ngram}}"
    assert len(load_points(text, "decode.lm_bonus=1")) == 2
    with pytest.raises(InputError, match=r"decode\.lm_bonus is not used"):
        load_points(text, "decode.lm_bonus=1", studies=["plain"])


def test_the_command_line_may_disable_settings_of_the_file(load_points):
    text = "family: mocha\nmocha: {quantity_weight: 1}\ndecode: {lm: ngram, lm_order: 2}"
    (point,) = load_points(text, "aids=false", "decode.lm=none")
    assert point.settings.options["quantity_weight"] == 0
    assert load_points(text, "family=ctc")[0].settings.family == "ctc"


def test_a_later_batch_size_replaces_inherited_batch_seconds(load_points):
    (point,) = load_points("family: ctc\ntraining: {batch_seconds: 60}", "training.batch_size=4")
    assert (point.settings.training.batch_size, point.settings.training.batch_seconds) == (4, None)


def test_list_valued_fields_are_not_factors(load_points):
    (point,) = load_points(
        "family: ctc\ndata: {splits: {train: [a, b], test: [c, d]}}\n"
        "evaluation: {conditions: [clean, reverb], group_by: [accent, device]}\n"
        "encoder: {kind: conformer, random_chunks_ms: [160, null]}"
    )
    assert point.factors == {}
    assert point.settings.evaluation.conditions == ("clean", "reverb")


def test_a_baseline_is_multiplied_by_its_own_factors_alone(load_points, tmp_path):
    points = load_points(
        "seeds: [3, 4]\nbudget: {tuning_trials: 2}\nstudies:\n  s:\n"
        "    family: [ctc, pretrained, imported]\n    decode.beam: [1, 2]\n"
        "    pretrained.model: [a/b, c/d]\n    imported.hypotheses: other.txt"
    )
    baselines = [point for point in points if point.settings.is_baseline]
    assert len(points) - len(baselines) == 4
    assert [point.factors["pretrained.model"] for point in baselines] == ["a/b", "c/d", None]
    assert baselines[2].settings.options["hypotheses"] == str(tmp_path / "other.txt")
    assert {point.settings.budget.tuning_trials for point in baselines} == {1}


def test_exported_settings_are_accepted_and_equivalent(load_points):
    text = (
        "aids: false\nstudies: {s: {family: [las, pretrained], tokens.kind: [char, subword], "
        "tokens.size: 50, decode.lm: [none, ngram], decode.lm_order: 2}}"
    )
    for point in load_points(text):
        (repeated,) = load_points(json.dumps(point.settings.export_experiment()))
        assert repeated.settings.get_effective_settings() == point.settings.get_effective_settings()
