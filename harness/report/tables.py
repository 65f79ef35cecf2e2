"""The tables of results."""

from typing import Any

from harness.report.comparison import Comparison
from harness.report.document import Table
from harness.report.model_fit import (
    classify_system,
    get_last_third_index,
    list_dev_errors,
)
from harness.report.names import (
    format_factor_label,
    format_interval,
    format_level,
    format_number,
    format_settings,
    format_value,
    get_family_name,
)
from harness.report.significance import PairwiseTest, Verdict
from harness.report.systems import Run, System
from harness.results import TrialResult

MAX_EXPANDED_ROWS = 24
# Each maps a column header to a result column and its number of decimals.
_LATENCY_COLUMNS = {
    "Look-ahead (ms)": ("look_ahead_ms", 0),
    "Median delay (ms)": ("delay_p50_ms", 0),
    "p90 delay (ms)": ("delay_p90_ms", 0),
    "First-pass median (ms)": ("first_pass_delay_p50_ms", 0),
    "First-pass p90 (ms)": ("first_pass_delay_p90_ms", 0),
    "First-pass WER (%)": ("first_pass_wer", 1),
    "Words matched (%)": ("words_matched", 1),
    "First word (ms)": ("first_word_delay_ms", 0),
    "Last word (ms)": ("last_word_delay_ms", 0),
    "Median with compute (ms)": ("delay_with_compute_p50_ms", 0),
    "Instability (%)": ("instability", 1),
    "Real-time factor": ("rtf", 3),
}
_BUDGET_COLUMNS = {
    "Parameters": ("parameters", 0),
    "Pretrained parameters": ("pretrained_parameters", 0),
    "Epochs": ("train_epochs", 1),
    "Audio (h)": ("train_audio_hours", 2),
    "Steps": ("train_steps", 0),
    "Chosen step": ("chosen_step", 0),
    "Training (s)": ("train_seconds", 0),
    "Dev evaluation (s)": ("dev_check_seconds", 0),
    "Decoding (s)": ("decoding_seconds", 0),
    "Unalignable": ("train_unalignable", 0),
    "Resumes": ("resumes", 0),
}


def build_system_table(
    name: str,
    caption: str,
    cells: dict[System, dict[str, str]],
    text_columns: tuple[str, ...] = (),
    is_collapsed: bool = False,
) -> Table:
    """Return a table with a row for each system: its name, its factor levels and its `cells`."""
    systems = list(cells)
    factors = dict.fromkeys(factor for system in systems for factor in system.factors)
    header = get_name_header(systems)
    labels = {factor: format_factor_label(factor) for factor in factors}
    rows = [
        {header: system.name}
        | {label: format_level(f, system.factors.get(f)) for f, label in labels.items()}
        | cells[system]
        for system in systems
    ]
    text_columns = (header, *labels.values(), "Streams", "Flag", *text_columns)
    return Table(name, caption, rows, text_columns, is_collapsed or len(rows) > MAX_EXPANDED_ROWS)


def get_name_header(systems: list[System]) -> str:
    return "System" if any(system.is_baseline for system in systems) else "Family"


def build_ranking_table(comparison: Comparison, name: str) -> Table:
    cells = {s: _format_accuracy(s, comparison) | {"Flag": s.flag} for s in comparison.contenders}
    metric = {"WER": "word", "CER": "character", "PER": "phone"}[comparison.metric_name]
    caption = (
        f"Test results on {comparison.label}, best first. {comparison.metric_name} is the "
        f"{metric} error rate. Delay is the median time from the end of a word to its emission, "
        "and the real-time factor is compute time divided by audio duration."
    )
    if len(comparison.candidates) > len(cells):
        caption += " Dev chose each family's settings."
    return build_system_table(name, caption, cells)


def build_baseline_table(comparison: Comparison, name: str) -> Table:
    cells = {s: _format_accuracy(s, comparison) | {"Flag": s.flag} for s in comparison.baselines}
    caption = (
        "Baselines, on the same test set with the same normalization. They are set apart because "
        "their training data and budget are not equal to those above."
    )
    return build_system_table(name, caption, cells)


def build_configuration_table(comparison: Comparison, name: str) -> Table:
    cells = {
        system: _format_accuracy(system, comparison)
        | _format_means(system, {"Look-ahead (ms)": ("look_ahead_ms", 0)})
        | _format_means(system, {"LM weight": ("lm_weight", 2)})
        | {
            "Unspellable words (%)": format_number(
                system.compute_mean("unspellable_words") or None, 1
            ),
            "Unalignable in training": format_number(
                system.compute_mean("train_unalignable") or None
            ),
            "Flag": system.flag,
        }
        for system in comparison.candidates
    }
    if len({system.compute_mean("oov_rate") for system in cells if system.scored_runs}) > 1:
        for system, row in cells.items():
            row |= _format_means(system, {"OOV rate (%)": ("oov_rate", 1)})
    caption = f"Every configuration of the study {comparison.study}, on {comparison.label}."
    return build_system_table(name, caption, cells)


def build_latency_table(comparison: Comparison, name: str) -> Table:
    systems = [*comparison.ranked, *comparison.ranked_baselines]
    cells = {system: _format_means(system, _LATENCY_COLUMNS) for system in systems}
    caption = (
        "Emission latency of correctly recognized words, from the end of the word; p90 is the "
        "90th percentile. It is negative if the word is emitted before the speaker ends it. "
        "Offline systems emit at the end of the audio. Instability is withdrawn words for every "
        "100 final ones."
    )
    if any(row["First-pass median (ms)"] for row in cells.values()):
        caption += " The other columns of a two-pass system are for its final, rescored result."
    return build_system_table(name, caption, cells)


def build_training_table(comparison: Comparison, name: str) -> Table:
    def format_dev_errors(system: System) -> dict[str, str]:
        runs = [run for run in system.finished_runs if run.curve]
        curves = [list_dev_errors(run, system.metric) for run in runs]
        points = {
            "Dev at two thirds (%)": [
                curve[get_last_third_index(run)] for run, curve in zip(runs, curves, strict=True)
            ],
            "Dev at the end (%)": [curve[-1] for curve in curves],
            "Lowest dev (%)": [min(curve) for curve in curves],
        }
        return {
            header: format_number(sum(values) / len(values), 1) if values else ""
            for header, values in points.items()
        }

    cells = {
        system: {"Fit": classify_system(system) or ""}
        | format_dev_errors(system)
        | {"Aids": system.runs[0].result["aids"] or "none"}
        for system in comparison.contenders
    }
    caption = (
        f"The fit of each family, from its training loss and greedy dev {comparison.metric_name}. "
        "Aids are training techniques beyond the family's paper. They are charged to the budget, "
        "and aids=false turns them off."
    )
    return build_system_table(name, caption, cells, ("Fit", "Aids"))


def build_difference_table(tests: list[PairwiseTest], name: str, subject: str) -> Table:
    """Return the table of `tests`. `subject` says in the caption which pairs they are."""

    def describe_verdict(test: PairwiseTest) -> str:
        is_small = test.verdict == Verdict.DIFFERS and test.is_equivalent
        return "differs, by under one point" if is_small else test.verdict.value

    rows = [
        {
            "Better": test.better.label if test.better.is_baseline else test.better.name,
            "Worse": test.worse.label if test.worse.is_baseline else test.worse.name,
            "Difference (points)": format_number(test.difference.points, 1),
            "95% interval": format_interval(test.difference.low, test.difference.high),
            "Corrected p": format_number(test.corrected_p, 3),
            "Verdict": describe_verdict(test),
        }
        for test in tests
    ]
    caption = (
        f"Paired tests of {subject}. A pair differs if p is under 0.05 after Holm's correction, "
        "and is within one point if its whole interval, which is not corrected, is."
    )
    return Table(name, caption, rows, ("Better", "Worse", "Verdict"), is_collapsed=True)


def build_tuning_table(entries: list[TrialResult]) -> Table:
    def format_row(run: Run) -> dict[str, str]:
        metric = run.details["corpus"]["lead_metric"]
        settings = run.details["tuning"].items()
        return {
            "Family": get_family_name(run.result["family"]),
            "Study": run.entry.study,
            "Settings": format_settings(run.entry.factors, run.result["family"]),
            **{format_factor_label(name): format_value(value) for name, value in settings},
            "Dev error (%)": format_number(run.result.get(f"dev_{metric}"), 1),
            "Problem": run.result.get("error", ""),
        }

    rows = [format_row(Run(e, e.results[0])) for e in entries if e.is_tuning and e.results]
    caption = "The tuning trials. Every seed used the settings with the lowest dev error."
    return Table("tuning", caption, rows, ("Family", "Study", "Settings", "Problem"), True)


def build_budget_table(comparisons: list[Comparison]) -> Table:
    def format_cell(run: Run, column: str, digits: int) -> str:
        value: Any = run.result.get(column)
        return format_number(value or None if column == "pretrained_parameters" else value, digits)

    rows = {
        (comparison.study, run.entry.trial): {
            "Family": system.name,
            "Study": comparison.study,
            "Settings": system.settings_text,
            "Seed": "" if system.is_baseline else str(run.result["seed"]),
            **{header: format_cell(run, *column) for header, column in _BUDGET_COLUMNS.items()},
            "Problem": run.result.get("error")
            or ("" if run in system.converged_runs else "did not converge"),
        }
        for comparison in comparisons
        for system in comparison.systems
        for run in system.runs
    }
    caption = (
        "What each trial used. Evaluation is not charged to the budget. The chosen step is that "
        "of the checkpoint that dev chose. Unalignable counts the training utterances that have "
        "too few encoder frames for the family."
    )
    text_columns = ("Family", "Study", "Settings", "Problem")
    return Table("budgets", caption, list(rows.values()), text_columns, len(rows) > 40)


def _format_means(system: System, columns: dict[str, tuple[str, int]]) -> dict[str, str]:
    return {
        header: format_number(system.compute_mean(column), digits)
        for header, (column, digits) in columns.items()
    }


def _format_accuracy(system: System, comparison: Comparison) -> dict[str, str]:
    metric = comparison.metric_name
    is_scored = bool(system.scored_runs)
    return {
        f"{metric} (%)": format_number(system.error_rate, 1) if is_scored else "",
        "95% interval": format_interval(*system.interval) if is_scored else "",
        f"Dev {metric} (%)": format_number(system.dev_error_rate, 1),
        "BLEU": format_number(system.compute_mean("bleu"), 1),
        "Streams": "yes" if system.is_streaming else "no" if system.is_offline else "",
        "Delay (ms)": format_number(system.delay_ms),
        "First-pass delay (ms)": format_number(system.compute_mean("first_pass_delay_p50_ms")),
        "Real-time factor": format_number(system.compute_mean("rtf"), 3),
    }
