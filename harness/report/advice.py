"""What to try next. A suggestion is made only if the trials' settings do not already apply it."""

from collections.abc import Iterator
from typing import Any

from harness.report.caveats import (
    format_system_list,
    get_budget_unit,
    list_deletion_prone_systems,
    list_oov_rates,
)
from harness.report.comparison import Comparison
from harness.report.diagnosis import list_search_limited_systems
from harness.report.model_fit import Fit, select_by_fit
from harness.report.names import join_with_and
from harness.report.significance import Verdict
from harness.report.summary import is_usable
from harness.report.systems import System

HIGH_ERROR_RATE = 10.0  # percent
# A test set has an open vocabulary if it reaches either of these.
MIN_OPEN_VOCABULARY_SIZE = 500
MIN_OPEN_OOV_RATE = 3.0
RECOMMENDED_SEED_COUNT = 3
# By the prefix of a test condition, the matching augmentation's field and probability.
_CONDITION_AUGMENTATIONS = {
    "noise": ("augment.noise", 0.5),
    "babble": ("augment.babble", 0.2),
    "reverb": ("augment.reverb", 0.3),
    "telephone": ("augment.telephone", 0.3),
}


def build_advice(comparison: Comparison) -> list[str]:
    """Return suggestions for the next run, the most promising first."""
    systems = [system for system in comparison.contenders if system.scored_runs]
    if not systems or not comparison.trained_systems:
        return []
    best = min(comparison.ranked or systems, key=lambda system: system.error_rate)
    is_prose = _has_open_vocabulary(comparison, best)
    return [
        *_suggest_external_knowledge(comparison, best, is_prose),
        *_suggest_training_changes(comparison, systems, is_prose),
        *_suggest_family_changes(comparison, systems, is_prose),
        *_suggest_augmentation(best),
        *_suggest_more_evidence(comparison),
    ]


def _has_open_vocabulary(comparison: Comparison, system: System) -> bool:
    references = system.scored_runs[0].utterances["reference"]
    vocabulary = set(" ".join(references).split())
    oov_rate = min(list_oov_rates(comparison), default=0)
    return len(vocabulary) >= MIN_OPEN_VOCABULARY_SIZE or oov_rate >= MIN_OPEN_OOV_RATE


def _list_settings(systems: list[System], name: str) -> list[Any]:
    return [system.get_setting(name) for system in systems]


def _suggest_external_knowledge(
    comparison: Comparison, best: System, is_prose: bool
) -> Iterator[str]:
    if best.error_rate < HIGH_ERROR_RATE:
        return
    systems = comparison.trained_systems
    is_pretrained = any(system.has_pretrained_encoder for system in systems)
    if not is_pretrained and (is_prose or not is_usable(comparison)):
        yield (
            "Start from a pretrained encoder, which needs far less transcribed speech to learn "
            "real sentences. Use the experiment pretrained: harness run pretrained "
            "data.source=DIRECTORY."
        )
    if set(_list_settings(systems, "decode.lm")) == {"none"}:
        yield "Decode with a language model (shallow fusion): decode.lm=ngram needs no retraining."


def _suggest_training_changes(
    comparison: Comparison, systems: list[System], is_prose: bool
) -> Iterator[str]:
    if undertrained := select_by_fit(systems, Fit.UNDERTRAINED):
        name = f"budget.{get_budget_unit(undertrained[0].runs[0])}"
        amount = max(filter(None, _list_settings(comparison.trained_systems, name)))
        yield f"Train for longer: {name}={2 * amount:.10g} doubles the budget."
    if overfitted := select_by_fit(systems, Fit.OVERFITTED):
        remedies = ["more transcribed speech"]
        if all(_list_settings(overfitted, "data.train_hours")):
            remedies = ["the whole training set (data.train_hours=null)"]
        if not any(_list_settings(overfitted, "encoder.dropout")):
            remedies.append("dropout (encoder.dropout=0.1)")
        if not is_prose and not any(_list_settings(overfitted, "augment.splice")):
            remedies.append("word splicing (augment.splice=0.5)")
        names = format_system_list(overfitted, comparison)
        yield f"Against the overfitting of {names}, try {join_with_and(remedies)}."
    if unstable := select_by_fit(systems, Fit.COLLAPSED, Fit.UNSTABLE):
        learning_rate = min(_list_settings(unstable, "training.learning_rate"))
        yield (
            f"Halve the learning rate of {format_system_list(unstable, comparison)}: "
            f"training.learning_rate={learning_rate / 2:g}."
        )


def _suggest_family_changes(
    comparison: Comparison, systems: list[System], is_prose: bool
) -> Iterator[str]:
    deleting = list_deletion_prone_systems(comparison)
    remedies = []
    if "char" not in _list_settings(deleting, "tokens.kind"):
        remedies.append("character tokens (tokens.kind=char)")
    if not is_prose and not any(_list_settings(deleting, "augment.splice")):
        remedies.append("word splicing (augment.splice=0.5)")
    if deleting and remedies:
        names = format_system_list(deleting, comparison)
        yield f"Against the deletions of {names}, try {' or '.join(remedies)}."
    if search_limited := list_search_limited_systems(systems):
        beam = max(_list_settings(search_limited, "decode.beam"))
        names = format_system_list(search_limited, comparison)
        yield f"Widen the beam against the search errors of {names}: decode.beam={2 * beam}."


def _suggest_augmentation(best: System) -> Iterator[str]:
    """Suggest the augmentation for each condition that doubles the error of `best`."""
    degraded_conditions = [
        condition
        for condition, system in best.other_conditions.items()
        if system.scored_runs and system.error_rate >= max(2 * best.error_rate, HIGH_ERROR_RATE)
    ]
    overrides = [
        f"{name}={probability}"
        for prefix, (name, probability) in _CONDITION_AUGMENTATIONS.items()
        if any(prefix in condition for condition in degraded_conditions)
        and not best.get_setting(name)
    ]
    if overrides:
        yield f"Train for the conditions that double the error: {' '.join(overrides)}."


def _suggest_more_evidence(comparison: Comparison) -> Iterator[str]:
    tests = comparison.pairwise_tests
    if not tests or not is_usable(comparison):
        return
    best = comparison.ranked[0]
    if len(best.runs) < RECOMMENDED_SEED_COUNT:
        yield "Check that the order survives retraining: 'seeds=[0,1,2]'."
    if any(test.verdict == Verdict.UNDECIDED for test in tests if test.better is best):
        word_count = best.compute_mean("reference_words")
        yield (
            f"To settle the undecided pairs, test on more speakers and more than {word_count:,.0f} "
            "words. Until then, choose among them by delay and real-time factor."
        )
