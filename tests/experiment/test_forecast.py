"""The forecast's accounting, with a clock that advances by one second at each reading."""

import itertools

import pytest

from harness.api import forecast


@pytest.fixture(autouse=True)
def counting_clock(monkeypatch):
    readings = itertools.count()
    monkeypatch.setattr(forecast, "_read_clock", lambda _: next(readings))


def test_training_scales_with_the_budget_and_counts_once_for_each_model(plan_trials):
    trials = plan_trials(["budget.seconds=[100,300]", "decode.beam=[1,2]"])
    short, short_decoding, long, long_decoding = forecast.forecast_trials(trials)
    assert long - short == pytest.approx(200)
    assert short_decoding == long_decoding < short - 100


def test_steps_cost_what_the_timed_steps_did(plan_trials):
    step_counts = [forecast.TIMED_STEPS * factor for factor in (100, 200)]
    short, long = forecast.forecast_trials(plan_trials({"budget.steps": step_counts}))
    assert long - short == pytest.approx(100, rel=0.15)


def test_choosing_fusion_weights_adds_time(plan_trials):
    trials = plan_trials(["decode.lm=ngram", "decode.lm_weight=[1,0.5,null]", "decode.lm_bonus=0"])
    _, fixed, chosen = forecast.forecast_trials(trials)
    assert fixed < chosen
