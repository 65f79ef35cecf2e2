import pandas as pd

from harness.results import UTTERANCES_FILE, ExperimentResults
from tests.report.synthetic_results import create_results, create_trial
from tools.publish_report import compact_utterances


def test_compaction_drops_only_word_times_and_keeps_those_of_the_drawn_utterance(tmp_path):
    trials = [create_trial("ctc", 10, conditions={"reverb": 20}), create_trial("rna", 30)]
    for trial in trials:
        trial.utterances["emitted_s"] = [[0.5, 1.0]] * len(trial.utterances)
        trial.utterances["picture"] = pd.Series({7: "{}"})
    create_results(*trials).save(tmp_path)
    expected = ExperimentResults.load(tmp_path).build_utterances_table()
    compact_utterances(tmp_path / UTTERANCES_FILE)
    actual = ExperimentResults.load(tmp_path).build_utterances_table()
    assert actual.dropna(subset="emitted_s")["id"].tolist() == ["u7", "u7"]
    index = ["trial", "condition", "id"]
    pd.testing.assert_frame_equal(
        *(t.drop(columns="emitted_s").set_index(index).sort_index() for t in (actual, expected))
    )
