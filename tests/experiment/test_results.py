"""The migration of format version 1."""

import pandas as pd
import pytest

import harness
from harness.results import ExperimentResults, read_decoding_result
from harness.storage import read_json
from tests.support import ROOT

STORED = ROOT / "tests/stored/v1"


def test_a_version_1_report_keeps_its_values_and_gains_defaults(tmp_path):
    results = ExperimentResults.load(STORED / "reports/tiny")
    stored = pd.read_csv(STORED / "reports/tiny/results.csv")
    table = results.build_results_table()
    pd.testing.assert_frame_equal(table[stored.columns], stored)
    (training_path,) = STORED.glob("runs/trials/*/training.json")
    row = table.iloc[0]
    assert row.chosen_step == read_json(training_path)["chosen_step"]
    assert (row.condition, row.baseline, row.word_time_aids) == ("clean", False, True)
    assert results.entries[0].details["corpus"]["normalizer"]["name"] == "v1"
    results.save(tmp_path)
    pd.testing.assert_frame_equal(ExperimentResults.load(tmp_path).build_results_table(), table)


def test_a_version_1_result_has_a_row_for_each_test_set():
    (path,) = STORED.glob("runs/trials/*/*/result.json")
    expected = {"test_set": "test", "condition": "clean"} | read_json(path)["tests"]["test"]
    assert read_decoding_result(path)["tests"] == [expected]


def test_a_newer_format_version_is_refused(tmp_path):
    (tmp_path / "trials.json").write_text('{"format_version": 99}')
    with pytest.raises(harness.InputError, match="Upgrade"):
        harness.load_results(tmp_path)
