import bz2
import gzip
import itertools
import lzma
from collections import Counter

import numpy as np
import pytest

from harness.errors import InputError
from harness.lm.arpa import MIN_UNKNOWN_PROBABILITY, read_arpa
from harness.lm.kneser_ney import FALLBACK_DISCOUNTS, train_word_ngrams

ARPA = """made by another tool
\\data\\
ngram 1=6
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.30103
-0.69897\t</s>
-0.39794\tGO\t-0.20412
-0.69897\tSIX
-0.69897\tSIXTY
-2\tNEW\u00a0YORK

\\2-grams:
-0.154902\t<s> GO
-0.30103\tGO SIX

\\3-grams:
-0.09691\tSIX GO SIXTY

\\end\\
"""


def get_probability(ngrams, word, *history):
    distribution = ngrams.compute_distribution([ngrams.words.index(item) for item in history])
    return distribution[ngrams.words.index(word)]


def generate_sentences(sentence_count, vocabulary_size):
    rng = np.random.default_rng(0)
    return [
        [f"w{rank % vocabulary_size}" for rank in rng.zipf(1.5, rng.integers(1, 7))]
        for _ in range(sentence_count)
    ]


def create_reference_model(sentences, order):
    """Return modified Kneser-Ney as a recursive function, written from its definition."""
    padded = [("<s>", *sentence, "</s>") for sentence in sentences]
    occurrences = Counter(
        words[start : start + length]
        for words in padded
        for length in range(1, order + 1)
        for start in range(len(words) - length + 1)
    )
    counts = Counter(ngram[1:] for ngram in occurrences if len(ngram) > 1)
    for ngram, count in occurrences.items():
        if len(ngram) == order or ngram[0] == "<s>":
            counts[ngram] = count
    del counts["<s>",]
    singletons = [ngram for ngram, count in occurrences.items() if len(ngram) == 1 == count]
    counts["<unk>",] = max(len(singletons), 0.5)

    def get_discounts(length):
        n = Counter(count for ngram, count in counts.items() if len(ngram) == length)
        if not all(n[count] for count in (1, 2, 3, 4)):
            return FALLBACK_DISCOUNTS
        y = n[1] / (n[1] + 2 * n[2])
        discounts = [count - (count + 1) * y * n[count + 1] / n[count] for count in (1, 2, 3)]
        return [0, *discounts] if min(discounts) > 0 else FALLBACK_DISCOUNTS

    def compute_probability(word, history):
        followers = {ngram[-1]: count for ngram, count in counts.items() if ngram[:-1] == history}
        count = followers.get(word, 0)
        total = sum(followers.values())
        if not history:
            return count / total
        lower_probability = compute_probability(word, history[1:])
        if not followers:
            return lower_probability
        discounts = get_discounts(len(history) + 1)
        discount_total = sum(discounts[min(value, 3)] for value in followers.values())
        return (count - discounts[min(count, 3)] + discount_total * lower_probability) / total

    return compute_probability


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("sentence_count", [3, 200])
def test_training_equals_the_definition_of_modified_kneser_ney(order, sentence_count):
    sentences = generate_sentences(sentence_count, 60)
    ngrams = train_word_ngrams(iter(sentences), order)
    compute_expected = create_reference_model(sentences, order)
    for sentence in [*sentences[:3], ["w1", "<unk>", "w1", "w1"]]:
        words = ("<s>", *sentence, "</s>")
        for index in range(1, len(words)):
            expected = compute_expected(words[index], words[max(0, index - order + 1) : index])
            actual = get_probability(ngrams, words[index], *words[:index])
            assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("order", [1, 2, 3, 8])
def test_every_history_gives_a_distribution(order):
    ngrams = train_word_ngrams([sentence[:3] for sentence in generate_sentences(20, 4)], order)
    for history in itertools.product(range(len(ngrams.words)), repeat=3):
        assert ngrams.compute_distribution(history).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_arpa_probabilities_back_off(tmp_path, compress):
    path = tmp_path / "lm"
    path.write_bytes(compress(ARPA.replace("\n", "\r\n").encode()))
    ngrams = read_arpa(path)
    for words, expected in [
        (("SIX", "GO"), 0.5),
        (("SIXTY", "GO"), 0.625 * 0.2),
        (("SIXTY", "SIX", "GO"), 0.8),  # its context is not listed
        (("GO", "SIX"), 0.4),
        (("NEW\u00a0YORK",), 0.01),
        (("<unk>",), MIN_UNKNOWN_PROBABILITY),
    ]:
        assert get_probability(ngrams, *words) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARPA.replace("-0.69897\tSIX\n", "SIX\n").encode(), "line 11"),
        (ARPA.replace("-0.69897\tSIX\n", "nan SIX\n").encode(), "line 11"),
        (ARPA.replace("GO SIX\n", "GO\n").encode(), "line 17"),
        (ARPA.replace("GO SIX\n", "<s> GO\n").encode(), "'<s> GO' is listed twice"),
        (ARPA.replace("</s>", "END").encode(), "has no </s>"),
        (ARPA.replace("\\end\\", "").encode(), "not a complete ARPA file"),
        (ARPA.encode("latin-1"), "not UTF-8"),
        (gzip.compress(ARPA.encode(), mtime=0)[:-30], "Cannot read"),
        (b"mmap lm http", "KenLM binary"),
        (b"go", "not a complete ARPA file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_arpa_files_are_refused_with_the_cause(tmp_path, content, message):
    path = tmp_path / "lm.arpa"
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_arpa(path)
