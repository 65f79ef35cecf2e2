"""The experimental setup of a comparison, and the warnings that qualify its conclusions."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from harness.data.text import Normalizer
from harness.metrics.uncertainty import can_resample_speakers
from harness.report.comparison import Comparison
from harness.report.model_fit import Fit, list_early_checkpoint_runs, select_by_fit
from harness.report.names import format_count, join_with_and
from harness.report.systems import Run, System

BUDGET_UNITS = {
    "epochs": "epoch",
    "audio_hours": "audio hour",
    "steps": "step",
    "seconds": "second",
}
MAX_LISTED_SYSTEMS = 8
MIN_DELETION_GAP_POINTS = 3.0
_FIT_WARNINGS = {
    Fit.COLLAPSED: (
        "Training collapsed for {}: dev error ended 20 points or more above its minimum. The "
        "results are from the checkpoint that dev chose, so they hide the collapse."
    ),
    Fit.UNSTABLE: "Training was unstable for {}: dev error rose again before the end.",
    Fit.OVERFITTED: "Probably overfitted: {}. Dev error did not follow the training loss down.",
    Fit.UNDERTRAINED: (
        "Probably undertrained: {}. Training was still making progress when the budget ended, "
        "so a larger budget may change the results."
    ),
    Fit.PLATEAUED: "Neither undertrained nor overfitted: {}. Dev error had stopped falling.",
}


def describe_setup(comparison: Comparison) -> list[str]:
    """Return sentences on the budget, the text normalization and the OOV rate."""
    sentences = [_describe_budget(comparison)] if comparison.trained_systems else []
    normalizer = Normalizer(**comparison.corpus["normalizer"])
    origin = ", that of version 0.2" if normalizer.name == "v1" else ""
    sentences.append(f"Text normalization before scoring: {normalizer.format_label()}{origin}.")
    if oov_rates := list_oov_rates(comparison):
        rates = dict.fromkeys(f"{rate:.1f}%" for rate in (min(oov_rates), max(oov_rates)))
        sentences.append(
            f"The out-of-vocabulary (OOV) rate is {' to '.join(rates)}: that fraction of the test "
            "words is not in the training transcripts."
        )
        if max(oov_rates) and any(system.family == "hmm" for system in comparison.systems):
            sentences.append(
                "HMM/DNN outputs only training words, so every OOV word is an error for it."
            )
    return sentences


def list_oov_rates(comparison: Comparison) -> list[float]:
    rates = (system.compute_mean("oov_rate") for system in comparison.trained_systems)
    return [rate for rate in rates if rate is not None]


def list_disclosures(comparison: Comparison) -> list[str]:
    """Return the statements that accompany every figure and table of `comparison`."""
    systems = [system for system in comparison.systems if system.has_pretrained_encoder]
    encoders = dict.fromkeys(str(system.get_setting("encoder.pretrained")) for system in systems)
    subjects = [f"pretrained encoder ({', '.join(encoders)})"] if systems else []
    all_systems = [*comparison.systems, *comparison.external_baselines]
    if any(system.family == "pretrained" for system in all_systems):
        subjects.append("pretrained baseline")
    article = "Each" if len(subjects) > 1 or not systems else "The"
    statement = (
        f"{article} {join_with_and(subjects)} has heard far more speech than this corpus holds."
    )
    return [*([statement] if subjects else []), *comparison.corpus["notes"]]


def build_warnings(comparison: Comparison) -> list[str]:
    """Return what a reader must know, besides `list_disclosures`, to rely on `comparison`."""
    return [
        *_list_evaluation_warnings(comparison),
        *list_training_warnings(comparison),
        *_list_latency_warnings(comparison),
    ]


def describe_provenance(comparison: Comparison) -> str:
    corpus = comparison.corpus
    revision = f", revision {corpus['revision'][:12]}" if corpus["revision"] else ""
    hardware = join_with_and(_list_distinct(comparison.runs, _describe_hardware))
    sentences = [
        f"Corpus {corpus['name']}, fingerprint {corpus['fingerprint'][:12]}{revision}.",
        corpus["credit"],
        hardware and f"Run on {hardware}.",
    ]
    return " ".join(filter(None, sentences))


def get_budget_unit(run: Run) -> str:
    return next(unit for unit in BUDGET_UNITS if run.get_setting(f"budget.{unit}"))


def list_deletion_prone_systems(comparison: Comparison) -> list[System]:
    """Return the systems that trail the best by 3 points or more, at least half in deletions."""
    if comparison.metric != "wer" or not comparison.ranked:
        return []
    best = comparison.ranked[0]
    return [
        system
        for system in comparison.ranked
        if (gap := system.error_rate - best.error_rate) >= MIN_DELETION_GAP_POINTS
        and _compute_deletion_rate(system) - _compute_deletion_rate(best) >= gap / 2
    ]


def format_system_list(systems: list[System], comparison: Comparison) -> str:
    """Name `systems`, or count them if they are too many."""
    total = len(comparison.candidates)
    if len(systems) == total > 2:
        return f"all {total} systems"
    if len(systems) > MAX_LISTED_SYSTEMS:
        return f"{len(systems)} of the {total} systems"
    return join_with_and(system.label for system in systems)


def _list_distinct(runs: Iterable[Run], get_value: Callable[[Run], Any]) -> list[Any]:
    return [value for value in dict.fromkeys(map(get_value, runs)) if value]


def _describe_budget(comparison: Comparison) -> str:
    def describe_run(run: Run) -> str:
        count = run.get_setting("budget.parameters")
        kind = "trainable parameters" if run.result["pretrained_parameters"] else "parameters"
        size = f"{count:,} {kind}" if count else "the same encoder"
        unit = get_budget_unit(run)
        amount = format_count(run.get_setting(f"budget.{unit}"), BUDGET_UNITS[unit])
        return f"{size} and {amount} of training"

    runs = comparison.runs
    seed_count = len({run.result["seed"] for run in runs})
    tuning_trials = max(run.details["tuning_trials"] for run in runs)
    tuning = f", after {tuning_trials} tuning trials on dev" if tuning_trials > 1 else ""
    return (
        f"Each trial had {', or '.join(_list_distinct(runs, describe_run))}, "
        f"with {format_count(seed_count, 'seed')}{tuning}."
    )


def _list_evaluation_warnings(comparison: Comparison) -> Iterator[str]:
    systems = [system for system in comparison.candidates if system.scored_runs]
    if comparison.corpus["synthetic"]:
        yield "The speech is synthetic. A ranking on real speech may differ."
    if comparison.baselines or not comparison.trained_systems:
        yield (
            "Baselines were trained elsewhere, with other data and budgets, so their results "
            "compare systems and not architectures."
        )
    for system in [*systems, *comparison.baselines]:
        if count := system.compute_mean("missing_hypotheses"):
            yield (
                f"{system.label} has no hypothesis for {format_count(count, 'test utterance')}, "
                "whose words count as deletions."
            )
    if systems and comparison.trained_systems and all(len(s.scored_runs) < 2 for s in systems):
        yield "With one seed, the intervals and tests leave out the variance between trainings."
    if systems and not can_resample_speakers(systems[0].scored_runs[0].utterances):
        yield (
            "Too few test speakers are named, so the intervals treat utterances as independent "
            "and may be too narrow."
        )
    if comparison.corpus["lead_metric"] == "cer":
        yield "This script has no spaces, so CER leads and delay is measured for each character."


def list_training_warnings(comparison: Comparison) -> Iterator[str]:
    """Yield the warnings about particular models, as opposed to the test set or the method."""
    systems = comparison.trained_systems
    for path in _list_distinct(comparison.runs, lambda run: run.result["init_from"]):
        initialized = [system for system in systems if system.runs[0].result["init_from"] == path]
        yield (
            f"The weights of {format_system_list(initialized, comparison)} were initialized from "
            f"another model, {path} (training.init_from), whose training is not in the budget."
        )
    for fit, template in _FIT_WARNINGS.items():
        if affected := select_by_fit(systems, fit):
            yield template.format(format_system_list(affected, comparison))
    if early := [system for system in systems if list_early_checkpoint_runs(system)]:
        names = join_with_and(map(_describe_early_checkpoint, early))
        if len(early) > MAX_LISTED_SYSTEMS:
            names = format_system_list(early, comparison)
        yield f"An early checkpoint was kept, because its dev error was lower, for {names}."
    if systems and (deleting := list_deletion_prone_systems(comparison)):
        yield (
            f"Much of the gap to {join_with_and(system.name for system in deleting)} is deleted "
            "words. On a small corpus that can come from the recipe and not the architecture."
        )
    if unalignable := [system for system in systems if system.compute_mean("train_unalignable")]:
        yield (
            "Some training utterances had too few encoder frames for their tokens, and were "
            f"skipped, in {format_system_list(unalignable, comparison)}."
        )


def _list_latency_warnings(comparison: Comparison) -> Iterator[str]:
    is_timed = any(system.delay_ms is not None for system in comparison.candidates)
    if is_timed and comparison.corpus["word_times"] == "aligner":
        yield "Delays are measured from word ends found by forced alignment with a shared HMM."
    if any(run.result["word_time_aids"] and run.result["streaming"] for run in comparison.runs):
        yield "Training aids that use word times teach a model when to emit, and shape its delay."
    if len(hardware := _list_distinct(comparison.runs, _describe_hardware)) > 1:
        yield (
            "Trials ran on different hardware, so their times are not comparable: "
            f"{join_with_and(hardware)}."
        )


def _describe_early_checkpoint(system: System) -> str:
    runs = list_early_checkpoint_runs(system)
    result = min(runs, key=lambda run: run.result["chosen_step"]).result
    text = f"{system.label} at step {result['chosen_step']:,} of {result['train_steps']:,}"
    return text if len(system.runs) == 1 else f"{text} ({len(runs)} of {len(system.runs)} seeds)"


def _compute_deletion_rate(system: System) -> float:
    deletions = system.compute_mean("deletions") or 0
    return 100 * deletions / (system.compute_mean("reference_words") or 1)


def _describe_hardware(run: Run) -> str:
    environment = run.details["environment"]
    precision = f" ({environment['precision']})" if environment.get("precision") else ""
    return f"{environment['hardware']}{precision}" if environment.get("hardware") else ""
