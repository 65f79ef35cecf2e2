import pytest

from harness.report.advice import build_advice
from harness.report.caveats import build_warnings, describe_setup
from harness.report.model_fit import Fit, classify_system
from harness.report.outline import build_outline
from tests.report.synthetic_results import (
    build_headline,
    create_curve,
    create_results,
    create_trial,
)

FALLING_LOSSES = [3.0, 1.5, 0.9, 0.6, 0.4, 0.25]
OVERFITTED_CURVE = create_curve([60, 45, 40, 42, 45, 48], FALLING_LOSSES)
UNDERTRAINED_CURVE = create_curve([40, 28, 25, 19, 14, 12], FALLING_LOSSES)


def get_warnings(*trials):
    return " ".join(build_warnings(build_headline(*trials)))


def get_advice(*trials):
    return " ".join(build_advice(build_headline(*trials)))


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (UNDERTRAINED_CURVE, Fit.UNDERTRAINED),
        (create_curve([100, 100, 99], [3.0, 2.8, 2.5], epochs=1), Fit.UNDERTRAINED),
        (OVERFITTED_CURVE, Fit.OVERFITTED),
        (create_curve([90, 75, 68, 66, 64, 63], FALLING_LOSSES), Fit.OVERFITTED),
        (create_curve([18, 35, 12, 3.3, 4.0, 4.7], FALLING_LOSSES), Fit.PLATEAUED),
        (create_curve([30, 10, 20], [3.0, 1.0, 2.0]), Fit.UNSTABLE),
        (create_curve([30, 10, 90]), Fit.COLLAPSED),
        (create_curve([30]), None),
    ],
)
def test_learning_curve_is_classified(curve, expected):
    assert (
        classify_system(build_headline(create_trial("ctc", 10, curve=curve)).systems[0]) == expected
    )


def test_collapse_after_a_good_checkpoint_is_reported():
    curve = create_curve([30, 10, 90])
    trials = [
        create_trial("ctc", 10),
        create_trial("rnnt", 10, factors={"rnnt.delay_penalty": 8}, curve=curve),
    ]
    assert "Training collapsed for RNN-T (delay penalty: 8):" in get_warnings(*trials)
    assert "training.learning_rate=0.005" in get_advice(*trials)


@pytest.mark.parametrize("status", ["ok", "not_converged"])
def test_early_checkpoint_is_reported_whether_or_not_the_run_converged(status):
    text = get_warnings(
        create_trial("ctc", 10, chosen_step=600, train_steps=600),
        create_trial("las", 60, chosen_step=200, train_steps=600, status=status),
    )
    assert "An early checkpoint was kept" in text
    assert "for LAS at step 200 of 600." in text


def test_initialization_from_another_model_is_reported():
    text = get_warnings(create_trial("ctc", 10, init_from="old.safetensors"))
    assert "CTC were initialized from another model, old.safetensors" in text


def test_word_time_warning_follows_the_flag_and_not_the_text():
    assert "when to emit" in get_warnings(create_trial("ctc", 10, word_time_aids=True))
    assert "when to emit" not in get_warnings(create_trial("ctc", 10, aids="needs no word times"))


def test_setup_names_the_normalizer_and_the_oov_rate():
    trial = create_trial("ctc", 10, oov_rate=16.2)
    trial.details["corpus"]["normalizer"] = {"name": "whisper_english"}
    text = " ".join(describe_setup(build_headline(trial)))
    assert "normalization before scoring: whisper_english" in text
    assert "(OOV) rate is 16.2%" in text


def test_deletion_advice_omits_settings_that_are_already_on():
    def create_trials(settings):
        return create_trial("ctc", 5), create_trial("rnnt", 15, deletions=80, settings=settings)

    assert "gap to RNN-T is deleted words" in get_warnings(*create_trials({}))
    assert "tokens.kind=char) or word splicing" in get_advice(*create_trials({}))
    trials = create_trials({"augment.splice": 0.7})
    assert "tokens.kind=char" in get_advice(*trials)
    assert "splic" not in get_advice(*trials) + get_warnings(*trials)
    assert "deletions" not in get_advice(
        *create_trials({"augment.splice": 1, "tokens.kind": "char"})
    )


def test_prose_gets_the_pretrained_experiment_and_no_splicing():
    text = get_advice(create_trial("ctc", 25, oov_rate=12.0, curve=OVERFITTED_CURVE))
    assert "harness run pretrained" in text and "decode.lm=ngram" in text
    assert "encoder.dropout=0.1" in text
    assert "splic" not in text and "budget" not in text
    assert "pretrained" not in get_advice(create_trial("ctc", 25, oov_rate=0.0))


def test_advice_omits_a_pretrained_encoder_and_language_model_that_are_in_use():
    trial = create_trial(
        "ctc",
        25,
        oov_rate=12.0,
        pretrained_parameters=10**7,
        settings={"decode.lm": "ngram"},
        curve=UNDERTRAINED_CURVE,
    )
    assert get_advice(trial) == "Train for longer: budget.epochs=60 doubles the budget."


def test_study_states_only_the_caveats_that_the_headline_lacks():
    trials = [create_trial("ctc", 10, seed=seed) for seed in (0, 1)]
    sections = build_outline(create_results(*trials, create_trial("ctc", 10, study="sweep")))
    summary = str(sections[0].blocks)
    study = str(next(s for s in sections if s.title.startswith("Study sweep")).blocks[:2])
    assert "With one seed" in study and "With one seed" not in summary
    assert "nor overfitted: CTC" in summary and "nor overfitted: CTC" in study
    assert "The speech is synthetic" in summary and "The speech is synthetic" not in study


@pytest.mark.parametrize(
    ("family", "oov_rate", "is_expected"),
    [("hmm", 22.6, True), ("hmm", 0, False), ("ctc", 22.6, False)],
)
def test_the_closed_vocabulary_of_the_hmm_is_reported(family, oov_rate, is_expected):
    comparison = build_headline(create_trial(family, 40, oov_rate=oov_rate))
    assert ("only training words" in " ".join(describe_setup(comparison))) == is_expected
