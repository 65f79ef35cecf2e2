import re
import shutil
import subprocess

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import InputError
from harness.metrics.edits import WORD_EDITS, compute_bleu, compute_error_rates, count_edits

SENTENCES = st.lists(st.sampled_from(["a", "b", "ab", "c"]), max_size=6).map(" ".join)


def compute_rates(references, hypotheses):
    return compute_error_rates(count_edits(references, hypotheses))


def test_rates_divide_sums():
    assert compute_rates(["a", "b " * 8 + "b"], ["x", "b " * 8 + "b"])["wer"] == 10
    assert compute_rates(["", "a b"], ["x", "a b"])["wer"] == 50
    assert compute_rates(["a"], ["b c d"])["wer"] == 300
    with pytest.raises(InputError, match="no words"):
        compute_rates([""], ["a b"])


def test_spaces_count_in_cer_only_where_the_script_has_them():
    assert compute_rates(["今天 天气 很好"], ["今天天气真好"])["cer"] == pytest.approx(100 / 6)
    assert compute_rates(["a b"], ["ab"])["cer"] == pytest.approx(100 / 3)


@settings(derandomize=True)
@given(st.lists(st.tuples(SENTENCES, SENTENCES), max_size=4))
def test_rates_equal_jiwer(pairs):
    references, hypotheses = map(list, zip(("a", "a"), *pairs, strict=True))
    rates = compute_rates(references, hypotheses)
    assert rates["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert rates["cer"] == pytest.approx(100 * jiwer.cer(references, hypotheses))
    expected = jiwer.process_words(references, hypotheses)
    assert [rates[name] for name in WORD_EDITS] == [getattr(expected, name) for name in WORD_EDITS]


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk")
def test_edit_counts_against_sclite(tmp_path):
    rng = np.random.default_rng(0)
    words = [f"w{index}" for index in range(40)]
    references = [" ".join(rng.choice(words, rng.integers(1, 12))) for _ in range(300)]
    edit_functions = [
        lambda word: [word],
        lambda word: [],
        lambda word: [rng.choice(words)],
        lambda word: [word, rng.choice(words)],
    ]
    hypotheses = [
        " ".join(
            output_word
            for word in reference.split()
            for output_word in rng.choice(edit_functions, p=[0.85, 0.05, 0.05, 0.05])(word)
        )
        for reference in references
    ]
    references.append("a b c d e")
    hypotheses.append("d e x y z")
    for name, texts in (("ref", references), ("hyp", hypotheses)):
        (tmp_path / name).write_text(
            "".join(f"{text} (s_{index:03d})\n" for index, text in enumerate(texts))
        )
    command = "sctk sclite -r ref trn -h hyp trn -i spu_id -o pra stdout"
    output = subprocess.run(
        command.split(), cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    expected = np.array(re.findall(r"Scores: \(#C #S #D #I\) \d+ (\d+) (\d+) (\d+)", output), int)
    actual = count_edits(references, hypotheses)[WORD_EDITS].to_numpy()
    assert (actual.sum(1)[:-1] == expected.sum(1)[:-1]).all()
    assert (actual == expected).all(1).mean() > 0.95
    # sclite weighs a substitution 4 and the others 3, so it can prefer a path with more edits.
    assert (actual[-1].tolist(), expected[-1].tolist()) == ([5, 0, 0], [0, 3, 3])


def test_bleu_of_a_truncated_hypothesis_is_the_brevity_penalty():
    assert compute_bleu(["a b c d e f"], ["a b c d e"]) == pytest.approx(100 * np.exp(1 - 6 / 5))
