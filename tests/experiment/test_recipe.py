"""The corpus-dependent defaults of `recipe: auto`."""

import pytest

from harness.experiment.planning import recipe
from tests.support import TINY

FAMILIES = ["ctc", "rnnt", "las", "hybrid", "mocha", "hmm"]


def test_a_closed_vocabulary_trains_40_epochs_without_a_language_model(plan_trials):
    (trial,) = plan_trials(recipe="auto", budget={"steps": None})
    assert (trial.settings.budget.epochs, trial.settings.decode.lm) == (40, "none")


@pytest.mark.parametrize(
    ("hours", "epochs", "is_masked"),
    [(1, 40, True), (8, 20, True), (16, 10, False), (960, 3, False)],
)
def test_on_sentences_all_families_share_a_recipe_that_follows_the_hours(
    hours, epochs, is_masked, plan_trials, monkeypatch
):
    monkeypatch.delitem(TINY, "augment")
    monkeypatch.setattr(recipe, "count_distinct_words", lambda _: 5000)
    monkeypatch.setattr(recipe, "compute_hours", lambda _: hours)
    trials = plan_trials(
        {"family": FAMILIES, "budget.parameters": 1_000_000}, recipe="auto", budget={"steps": None}
    )
    assert len(trials) == len(FAMILIES)
    for trial in trials:
        assert (trial.settings.budget.epochs, trial.settings.decode.lm) == (epochs, "ngram")
        assert bool(trial.settings.augment.time_masks_per_second) == is_masked
