import csv
import io

import pytest

from harness.report.advice import build_advice
from harness.report.csv_export import render_csv
from harness.report.document import Table
from harness.report.names import format_factor_label
from tests.report.synthetic_results import build_headline, create_trial, find_table


def select_cells(table, *columns):
    return [tuple(row[column] for column in columns) for row in table.rows]


def test_conditions_are_reported_apart_from_the_clean_ranking():
    trials = [
        create_trial("ctc", 10, conditions={"noise_10db": 50, "reverb": 12}),
        create_trial("rnnt", 20, conditions={"noise_10db": 30, "reverb": 25}),
    ]
    ranking = find_table("families-ranking", *trials)
    assert select_cells(ranking, "Family", "WER (%)") == [("CTC", "10.0"), ("RNN-T", "20.0")]
    table = find_table("families-conditions", *trials)
    assert select_cells(table, "Family", "Condition", "WER (%)", "Increase (points)") == [
        ("CTC", "noise_10db", "50.0", "40.0"),
        ("RNN-T", "noise_10db", "30.0", "10.0"),
        ("CTC", "reverb", "12.0", "2.0"),
        ("RNN-T", "reverb", "25.0", "5.0"),
    ]
    advice = " ".join(build_advice(build_headline(*trials)))
    assert "augment.noise=" in advice and "augment.reverb" not in advice


def test_group_error_rates_equal_those_counted_from_the_utterances():
    trials = [create_trial("ctc", rate, seed=seed) for seed, rate in enumerate([10, 20])]
    for trial in trials:
        trial.utterances["group.accent"] = ["north"] * 60 + ["south"] * 30 + [""] * 10
    ungrouped_trial = create_trial("rnnt", 10)
    ungrouped_trial.utterances["group.accent"] = None
    table = find_table("families-group-accent", *trials, ungrouped_trial)
    assert select_cells(table, "Group", "Words") == [
        ("north", "600"),
        ("south", "300"),
        ("(no value)", "100"),
    ]
    for row, (start, end) in zip(table.rows, [(0, 60), (60, 90), (90, 100)], strict=True):
        error_count = sum(trial.utterances["substitutions"][start:end].sum() for trial in trials)
        expected = 100 * error_count / (2 * 10 * (end - start))
        low, high = map(float, row["95% interval"].split(" to "))
        assert row["WER (%)"] == f"{expected:.1f}"
        assert low < expected < high


def test_ranking_shows_the_settings_that_dev_chose_for_every_family():
    trials = [
        create_trial(family, rate, factors={"decode.lm": lm})
        for family in ("ctc", "rnnt")
        for lm, rate in {"none": 20, "ngram": 10}.items()
    ]
    assert (
        select_cells(find_table("families-ranking", *trials), "Language model") == [("ngram",)] * 2
    )


def test_two_pass_has_first_pass_and_final_delays():
    trial = create_trial("two_pass", 10, delay_p50_ms=2500.0, first_pass_delay_p50_ms=300.0)
    table = find_table("families-latency", trial)
    assert select_cells(table, "First-pass median (ms)", "Median delay (ms)") == [("300", "2,500")]


def test_deleted_repeats_are_counted():
    trial = create_trial("rnnt", 0)
    columns = ["reference", "hypothesis", "deletions", "character_errors"]
    trial.utterances.loc[:2, columns] = ["five five six", "five six", 1, 5]
    assert select_cells(find_table("families-error-kinds", trial), "Deleted repeats") == [("3",)]


def test_the_whole_corpus_is_not_shown_as_null():
    trials = [create_trial("ctc", 10, factors={"data.train_hours": h}) for h in (0.15, "null")]
    table = find_table("families", *trials)
    assert select_cells(table, "Training speech (h)") == [("0.15",), ("all",)]


@pytest.mark.parametrize(
    ("factor", "expected"),
    [
        ("neural_transducer.window_ms", "Neural Transducer window (ms)"),
        ("encoder.look_ahead_ms", "Encoder look-ahead (ms)"),
        ("rnnt.ctc_weight", "RNN-T CTC weight"),
        ("budget.seconds", "Training time (s)"),
        ("decode.beam", "Beam size"),
    ],
)
def test_factors_have_plain_labels_with_units(factor, expected):
    assert format_factor_label(factor) == expected


def test_csv_has_plain_numbers_and_no_formulas():
    row = {"System": "=cmd, 1", "Delay": "-1,101", "95% interval": "-0.2 to 3.7"}
    text = render_csv(Table("name", "", [row, {"System": "failed"}], ("System",)))
    assert list(csv.reader(io.StringIO(text))) == [
        ["System", "Delay", "95% interval, low", "95% interval, high"],
        ["'=cmd, 1", "-1101", "-0.2", "3.7"],
        ["failed", "", "", ""],
    ]
