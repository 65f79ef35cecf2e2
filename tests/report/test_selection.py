import itertools
import json

import numpy as np
import pytest

from harness.cli import report_commands
from harness.errors import InputError
from harness.report.selection import describe_selection, select_system
from tests.report.synthetic_results import (
    build_headline,
    create_baseline,
    create_results,
    create_trial,
)


def create_trials():
    return [
        create_trial("las", 10, dev_wer=8, delay_p50_ms=1100.0, rtf=0.01),
        create_trial("rnnt", 10.5, dev_wer=9, delay_p50_ms=200.0, rtf=0.05),
        create_trial("rna", 9.5, dev_wer=10, delay_p50_ms=150.0, rtf=0.04),
        create_trial("ctc", 25, delay_p50_ms=100.0, rtf=0.02),
        create_trial("mocha", 1, delay_p50_ms=10.0, rtf=0.001, status="not_converged"),
        create_baseline("pretrained", "openai/whisper-tiny", 2, rtf=0.2),
    ]


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    create_results(*create_trials()).save(directory)
    return directory


@pytest.mark.parametrize(
    ("options", "expected_best", "expected_tied"),
    [
        ({}, "las", ["rnnt", "rna"]),
        ({"max_delay_ms": 200}, "rnnt", ["rna"]),
        ({"max_delay_ms": 200, "max_rtf": 0.045}, "rna", []),
        ({"max_rtf": 0.02}, "las", []),
        ({"max_delay_ms": 50}, None, []),
        ({"max_rtf": 0}, None, []),
        ({"study": "baselines"}, "pretrained", []),
    ],
)
def test_select_prints_the_dev_choice_and_its_ties(
    report_directory, capsys, options, expected_best, expected_tied
):
    report_commands.select_system(report_directory, as_json=True, **options)
    output = json.loads(capsys.readouterr().out)
    assert (output["best"] and output["best"]["family"]) == expected_best
    assert [row["family"] for row in output["tied"]] == expected_tied
    assert all({"wer", "delay_p50_ms", "rtf"} <= row.keys() for row in output["tied"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"study": "famlies"}, "has families, baselines"),
        ({"test_set": "other"}, "--test-set is 'other'"),
        ({"max_rtf": -1.0}, "--max-rtf is -1"),
        ({"max_delay_ms": float("nan")}, "--max-delay-ms is nan"),
    ],
)
def test_select_rejects_bad_options(report_directory, options, message):
    with pytest.raises(InputError, match=message):
        report_commands.select_system(report_directory, **options)


def test_selection_equals_brute_force_for_all_limits():
    rng = np.random.default_rng(0)
    trials = [
        create_trial(
            "ctc",
            10,  # identical errors, so that every eligible system ties
            factors={"decode.beam": index},
            dev_wer=rng.uniform(5, 15),
            delay_p50_ms=float(rng.integers(5)),
            rtf=None if index == 0 else float(rng.integers(5)),
        )
        for index in range(10)
    ]
    comparison = build_headline(*trials)
    for limits in itertools.product([None, 0, 1, 2, 4], repeat=2):
        eligible_trials = [
            trial
            for trial in sorted(trials, key=lambda trial: trial.results[0]["dev_wer"])
            if all(
                limit is None or (value is not None and value <= limit)
                for column, limit in zip(("delay_p50_ms", "rtf"), limits, strict=True)
                for value in [trial.results[0][column]]
            )
        ]
        selection = select_system(comparison, *limits)
        systems = filter(None, [selection.best, *selection.tied])
        assert [s.factors for s in systems] == [trial.factors for trial in eligible_trials]


def test_imported_systems_without_dev_results_are_chosen_on_test():
    comparison = build_headline(
        create_baseline("imported", "a.txt", 20), create_baseline("imported", "b.txt", 10)
    )
    text = describe_selection(select_system(comparison), comparison)
    assert text.startswith("b.txt is best") and "the test set chose it" in text
    assert select_system(comparison, max_delay_ms=10_000).best is None
