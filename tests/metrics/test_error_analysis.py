import pandas as pd
import pytest

from harness.metrics.error_analysis import ErrorAnalysis, pair_words


def analyze_errors(reference, hypothesis):
    utterances = pd.DataFrame({"reference": [reference], "hypothesis": [hypothesis]})
    return ErrorAnalysis.from_utterances(utterances)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "deleted_repeats", "reference_repeats", "deleted_last_words"),
    [
        ("a b b c", "a b b c", 0, 1, 0),
        ("a b b c", "a b c", 1, 1, 0),
        ("x b b c d", "y b c e", 1, 1, 0),
        ("a b b c", "a c", 1, 1, 0),
        ("b b b c", "b c", 2, 2, 0),
        ("a b c", "a c", 0, 0, 0),
        ("a b c", "a b", 0, 0, 1),
        ("a b c", "a b x", 0, 0, 0),
        ("a a", "", 1, 1, 1),
        ("", "a", 0, 0, 0),
    ],
)
def test_deleted_repeats_and_last_words(
    reference, hypothesis, deleted_repeats, reference_repeats, deleted_last_words
):
    analysis = analyze_errors(reference, hypothesis)
    assert analysis.deleted_repeats == deleted_repeats
    assert analysis.reference_repeats == reference_repeats
    assert analysis.deleted_last_words == deleted_last_words


@pytest.mark.parametrize(
    ("reference", "hypothesis", "repeated_words", "loops"),
    [
        ("a b c", "a b b c", 1, 0),
        ("a b c", "a b x c", 0, 0),
        ("a b c", "a a a b c", 2, 1),
        ("a a b", "a a a b", 1, 0),
        ("a b c", "a b a b a b c", 0, 1),
    ],
)
def test_repeated_insertions_and_loops(reference, hypothesis, repeated_words, loops):
    analysis = analyze_errors(reference, hypothesis)
    assert (analysis.repeated_words, analysis.loops) == (repeated_words, loops)


def test_confusions_are_the_unequal_pairs():
    pairs = pair_words("go to six now", "goo to now then")
    analysis = analyze_errors("go to six now", "goo to now then")
    assert list(analysis.confusions) == [pair for pair in pairs if pair[0] != pair[1]]
    assert analyze_errors("今 天", "今天") == ErrorAnalysis()


@pytest.mark.parametrize(
    ("hypothesis", "expected"),
    [("three", 0), ("threee", 1), ("tthrree", 2), ("thre", 0), ("threes", 0), ("thhee", 0)],
)
def test_a_repeated_letter_is_an_insertion_equal_to_an_adjacent_letter(hypothesis, expected):
    assert analyze_errors("three", hypothesis).repeated_letters == expected


def test_counts_are_summed_over_utterances():
    references = ["a b c", "a b", "x x x", "a b", "a b"]
    hypotheses = ["a b b c", "a b a b a b", "x x x", "", "a p"]
    utterances = pd.DataFrame({"reference": references, "hypothesis": hypotheses})
    analysis = ErrorAnalysis.from_utterances(utterances)
    assert (analysis.repeated_words, analysis.repeated_letters) == (1, 0)
    assert (analysis.loops, analysis.empty, analysis.confusions["b", "p"]) == (1, 1, 1)
