import json

import pytest
import typer
from typer.testing import CliRunner

from harness.cli.score_command import format_alignment, score
from harness.errors import InputError


@pytest.fixture
def run_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(score)

    def run_command(references, hypotheses, *flags):
        (tmp_path / "ref").write_text(references)
        (tmp_path / "hyp").write_text(hypotheses)
        result = CliRunner().invoke(app, ["ref", "hyp", *flags], catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in flags else result.stdout

    return run_command


@pytest.mark.parametrize(
    ("reference", "hypothesis", "flags", "expected_wer"),
    [
        ("we'll press # then *", "well press * then #", [], 60),
        ("we're sure he'll go", "were sure hell go", [], 50),
        ("we're sure he'll go", "were sure hell go", ["--normalizer", "v1"], 0),
        ("it is -5, up 5%, take 1.5", "it is 5 up 5 take 1-5", [], 400 / 7),
        ("1,000 people", "1000 people", [], 0),
        ("[noise] turn <unk> on <COMMA>", "turn on", [], 0),
        ("donʼt don´t", "don't don't", [], 0),
        ("ＡＢＣ １２３", "ABC 123", [], 0),
        ("IŞIK İyi", "ışık iyi", ["--language", "tr"], 0),
        ("Hi, you.", "hi, you", ["--keep-case"], 50),
        ("Hi, you.", "hi, you", ["--keep-punctuation"], 50),
        ("two colours", "2 colors", ["--normalizer", "whisper_english"], 0),
    ],
)
def test_wer_follows_the_normalizer(run_score, reference, hypothesis, flags, expected_wer):
    scores = run_score(f"u1 {reference}\n", f"{hypothesis} (u1)\n", "--json", *flags)
    assert scores["wer"] == pytest.approx(expected_wer)
    assert scores["wer_low"] <= scores["wer"] <= scores["wer_high"]


def test_a_missing_hypothesis_counts_as_deleted(run_score):
    scores = run_score("a one two\nb three\n", "a,one two\n", "--json", "--alignments")
    assert (scores["missing"], scores["deletions"]) == (1, 1)
    assert scores["normalizer"]["name"] == "basic"
    deletion = {"kind": "delete", "reference": "three", "hypothesis": ""}
    assert scores["alignments"] == [{"id": "b", "pairs": [deletion]}]


def test_known_speakers_widen_the_interval_when_errors_cluster(run_score, tmp_path):
    references = "".join(f"u{index} a b\n" for index in range(60))
    hypotheses = "".join(f"u{index} a {'x' if index < 20 else 'b'}\n" for index in range(60))
    (tmp_path / "utt2spk").write_text("".join(f"u{index} s{index // 10}\n" for index in range(60)))
    by_utterance = run_score(references, hypotheses, "--json")
    by_speaker = run_score(references, hypotheses, "--json", "--utt2spk", "utt2spk")
    assert (by_utterance["resampled"], by_speaker["resampled"]) == ("utterances", "speakers")
    assert by_speaker["wer_high"] > by_utterance["wer_high"] + 10


def test_printed_alignments_keep_the_users_text(run_score):
    output = run_score("[b]{x} go to the left\n", "[b]{x} go two the left now\n", "--alignments")
    assert output.startswith(
        "[b]{x}\nREF: go to  the left ***\nHYP: go two the left now\n        S            I\n"
    )
    assert output.endswith("Normalizer: basic\n")


def test_long_alignments_wrap():
    pairs = [{"kind": "substitute", "reference": "今天", "hypothesis": "abc"}] * 30
    lines = format_alignment("a", pairs).splitlines()
    assert len(lines) == 1 + 2 * 3
    assert lines[2].startswith("HYP: abc  abc")


@pytest.mark.parametrize(
    ("references", "flags", "message"),
    [
        ("", [], "has no transcripts"),
        ("b x\n", [], "lacks, such as a"),
        ("a [noise]\n", [], "no words"),
        ("a x\nb y\n", ["--utt2spk", "hyp"], "no speaker for 1 utterances"),
        ("a x\n", ["--normalizer", "wisper"], "'basic', 'whisper_english' or 'v1'"),
        ("a x\n", ["--normalizer", "v1", "--language", "tr"], "does not apply"),
        ("a x\n", ["--normalizer", "whisper_english", "--keep-case"], "do not apply"),
    ],
)
def test_bad_input_is_refused_with_the_cause(run_score, references, flags, message):
    with pytest.raises(InputError, match=message):
        run_score(references, "a x\n", *flags)
