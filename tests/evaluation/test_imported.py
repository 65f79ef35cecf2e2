import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from harness.aligner.word_times import load_word_times
from harness.baselines.imported import ImportedTranscriber
from harness.baselines.options import ImportedOptions
from harness.baselines.scoring import score_baseline, validate_baseline
from harness.data.corpus import INDEX_FILE, Corpus
from harness.errors import InputError
from harness.evaluation.options import EvaluationOptions
from harness.recognizer.transcriber import AudioBatch


def write_hypotheses(path, lines):
    path.write_text("\n".join(lines))
    return ImportedOptions(hypotheses=str(path))


def score_hypotheses(options, corpus):
    evaluation = EvaluationOptions(conditions=["telephone"], group_by=["speaker"])
    scores = score_baseline(options, corpus, evaluation, torch.device("cpu"))
    (test,) = scores.tests
    return scores.dev, test


def test_text_is_normalized_and_a_missing_utterance_is_deleted(corpus, tmp_path, caplog):
    rows = corpus.get_split("test")
    lines = [f"{row.id} {row.text.upper()}." for row in rows[1:].itertuples()]
    options = write_hypotheses(tmp_path / "text", [*lines, "stray do"])
    dev, test = score_hypotheses(options, corpus)
    deleted_count = len(rows["text"].iloc[0].split())
    assert test.metrics["deletions"] == deleted_count and test.metrics["missing_hypotheses"] == 1
    assert test.metrics["wer"] == pytest.approx(
        100 * deleted_count / test.metrics["reference_words"]
    )
    assert dev is None and not test.metrics["streaming"]
    assert [test.metrics[name] for name in ("rtf", "delay_p50_ms", "words_matched")] == [None] * 3
    assert test.utterances["group.speaker"].equals(test.utterances["speaker"])
    validate_baseline(options, corpus)
    assert "such as stray" in caplog.text and "lacks 1 utterances" in caplog.text


def test_emission_times_give_the_delay(corpus, tmp_path):
    word_ends = load_word_times(corpus)["word_ends"]
    lines = []
    for row in corpus.index.itertuples():
        pairs = zip(row.text.split(), word_ends[row.Index], strict=True)
        words = [{"word": word, "emitted_s": end_s + 0.25} for word, end_s in pairs]
        lines.append(json.dumps({"audio": f"a/{row.id}.wav", "text": row.text, "words": words}))
    dev, test = score_hypotheses(write_hypotheses(tmp_path / "out.jsonl", lines), corpus)
    assert dev["wer"] == test.metrics["wer"] == 0 and test.metrics["streaming"]
    np.testing.assert_allclose(np.concatenate(list(test.utterances["delays_ms"])), 250)


def test_ctm_times_are_not_emission_times(corpus, tmp_path):
    lines = [f"{key} 1 0.10 0.20 do" for key in corpus.get_split("test")["id"]]
    _, test = score_hypotheses(write_hypotheses(tmp_path / "out.ctm", lines), corpus)
    assert test.metrics["delay_p50_ms"] is None
    assert next(iter(test.hypotheses.values())).words[0][:3] == ("do", 0.1, pytest.approx(0.3))


@pytest.mark.parametrize(
    ("lines", "message"),
    [(["other do"], "ids such as other"), (["test000 do"], "only 1 of the 30"), ([], "no hypoth")],
)
def test_a_file_for_other_data_is_refused(lines, message, corpus, tmp_path):
    with pytest.raises(InputError, match=message):
        validate_baseline(write_hypotheses(tmp_path / "text", lines), corpus)


def test_an_id_shared_by_splits_means_the_test_utterance(corpus, tmp_path):
    directory = shutil.copytree(corpus.directory, tmp_path / "corpus")
    index = pd.read_parquet(directory / INDEX_FILE)
    index.assign(id=index["id"].str[-3:]).to_parquet(directory / INDEX_FILE)
    corpus = Corpus(directory)
    test_lines = [f"{key} do" for key in corpus.get_split("test")["id"]]
    dev_lines = [f"dev/{key} re" for key in corpus.get_split("dev")["id"]]
    for lines, dev_text in ((test_lines, ""), (dev_lines + test_lines, "re")):
        transcriber = ImportedTranscriber(write_hypotheses(tmp_path / "text", lines), corpus)
        for split, expected in (("test", "do"), ("dev", dev_text)):
            batch = AudioBatch([], corpus, corpus.get_split(split).index)
            assert {each.text for each in transcriber.transcribe(batch)} == {expected}
