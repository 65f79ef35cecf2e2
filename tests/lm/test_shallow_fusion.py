import gzip
import itertools

import numpy as np
import pytest
import torch

from harness.conformance.synthetic import create_tiny_model, synthesize_utterances
from harness.data.text import Normalizer
from harness.data.tokens import END_ID, Tokenizer, TokenOptions
from harness.errors import InputError
from harness.lm.kneser_ney import train_word_ngrams
from harness.lm.lookahead_word_lm import LookaheadWordLM
from harness.lm.ngram import NgramModel
from harness.lm.serialization import SerializedLM
from harness.lm.spelling import encode_words, train_spelling_model
from harness.recognizer.model_file import load_model, save_model
from harness.recognizer.options import DecodeOptions
from harness.recognizer.streaming import collect_partials
from harness.search.memory import EncoderFrameBuffer, View

CPU = torch.device("cpu")
TEXTS = ["go to six", "go to sixty", "to go", "six to sixty go", "go to six", "sit"]
CHARACTER_TOKENS = Tokenizer.train(TokenOptions(kind="char"), [*TEXTS, "we'll done"])
HOMOGRAPH_ARPA = """\\1-grams:
-99 <s>
-0.69897 </s>
-2 WE'LL
-0.229148 WELL -0.69897
-0.69897 DONE
\\2-grams:
-0.075721 WELL DONE
\\end\\
"""
# From version 0.2.0, for the version 1 model below.
V1_LOG_PROBABILITIES = {
    "well done": -3.5828,
    "done well": -3.99515,
    "wet done": -14.25435,
    "well dog": -13.88955,
    "": -2.20316,
}


def compute_token_probabilities(scorer, token_ids):
    """Return the probability of each token, and then of the end."""
    view = View(EncoderFrameBuffer(1), np.array([0]), 0, 0)
    state = scorer.start(view)
    token_probabilities = []
    for token_id in [*token_ids, END_ID]:
        probabilities = scorer.score(state, view)[0].exp()
        assert probabilities.sum().item() == pytest.approx(1, abs=1e-4)
        token_probabilities.append(probabilities[0, token_id].item())
        state = scorer.feed(state, torch.tensor([token_id]))
    return token_probabilities


def compute_sequence_probability(ngrams, word_ids):
    """Return the probability of `word_ids` after the first, which is the start symbol."""
    indices = range(1, len(word_ids))
    return np.prod([ngrams.compute_distribution(word_ids[:i])[word_ids[i]] for i in indices])


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize(
    "options", [{"kind": "char"}, {"kind": "word"}, {"kind": "subword", "size": 13}]
)
def test_token_probabilities_multiply_to_the_word_probabilities(options, order):
    tokens = Tokenizer.train(TokenOptions(**options), [*TEXTS, "tot"])
    ngrams = train_word_ngrams(map(str.split, TEXTS), order)
    # Close the vocabulary: move the probability of <unk> to a listed word.
    words = [("tot" if word == "<unk>" else word) for word in ngrams.words]
    ngrams = NgramModel([*words, "<unk>"], order, ngrams.trie)
    spellings = encode_words(ngrams.words, tokens, None)
    scorer = LookaheadWordLM(ngrams, spellings, train_spelling_model(spellings, tokens), tokens)
    for text in ("go to six", "sixty six", "to", "six tot sit go to"):
        word_ids = [ngrams.words.index(word) for word in ["<s>", *text.split(), "</s>"]]
        actual = np.prod(compute_token_probabilities(scorer, tokens.encode(text)))
        assert actual == pytest.approx(compute_sequence_probability(ngrams, word_ids), rel=1e-3)


def test_an_oov_word_has_the_probability_of_unk_times_that_of_its_spelling():
    texts = ["".join(letters) for letters in itertools.product("gostix", repeat=3)][::2] + TEXTS
    tokens = Tokenizer.train(TokenOptions(kind="char"), texts)
    ngrams = train_word_ngrams(map(str.split, texts), 2)
    spelling_model = train_spelling_model(encode_words(ngrams.words, tokens, None), tokens)
    scorer = SerializedLM.train("ngram", texts, tokens, 2).create_scorer(tokens, CPU)
    assert "sog" in ngrams.words and "soo" not in ngrams.words
    spelling = [len(tokens), *tokens.encode_unit("soo"), END_ID]
    word_ids = [ngrams.words.index(word) for word in ("<s>", "<unk>", "</s>")]
    expected = compute_sequence_probability(ngrams, word_ids)
    expected *= compute_sequence_probability(spelling_model, spelling)
    actual = np.prod(compute_token_probabilities(scorer, tokens.encode("soo")))
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("normalizer_name", ["basic", "v1"])
def test_of_words_that_normalize_alike_the_most_probable_enters_the_history(
    tmp_path, normalizer_name
):
    path = tmp_path / "lm.arpa"
    path.write_text(HOMOGRAPH_ARPA)
    lm = SerializedLM.from_arpa(path, CHARACTER_TOKENS, Normalizer(name=normalizer_name))
    scorer = lm.create_scorer(CHARACTER_TOKENS, CPU)
    probabilities = compute_token_probabilities(scorer, CHARACTER_TOKENS.encode("well done"))
    assert np.prod(probabilities[4:-1]) == pytest.approx(0.84, abs=0.01)


def test_a_version_1_model_gives_the_scores_of_version_0_2():
    lm = SerializedLM(
        {"kind": "ngram", "words": ["</s>", "<s>", "DONE", "WE'LL", "WELL"], "rules": {}},
        {
            "grams.0": torch.tensor([[0, 1, 2, 3, 4]], dtype=torch.int32),
            "values.0": torch.tensor([[0.2, 0, 0.2, 0.01, 0.59], [1, 0.5, 1, 0.9, 0.2]]),
            "grams.1": torch.tensor([[1, 3, 4], [4, 0, 2]], dtype=torch.int32),
            "values.1": torch.tensor([[0.7, 0.28, 0.84], [1, 1, 1]]),
        },
    )
    scorer = lm.create_scorer(CHARACTER_TOKENS, CPU)
    for text, expected in V1_LOG_PROBABILITIES.items():
        probabilities = compute_token_probabilities(scorer, CHARACTER_TOKENS.encode(text))
        assert np.log(probabilities).sum() == pytest.approx(expected, abs=1e-4)


def test_a_text_file_is_normalized_and_may_be_compressed(tmp_path):
    path = tmp_path / "text.gz"
    path.write_bytes(gzip.compress(b"<s> Go, [noise] SIX! </s>\r\n\r\nto\n"))
    lm = SerializedLM.from_text_file("ngram", path, CHARACTER_TOKENS, 3, Normalizer())
    assert lm.description["words"] == ["<s>", "</s>", "<unk>", "go", "six", "to"]
    for content, message in [(b"...", "no words"), (b"go\n\xe9", "line 2"), (b"zz", "none of")]:
        path.write_bytes(content)
        for kind in ("ngram", "neural"):
            with pytest.raises(InputError, match=message):
                SerializedLM.from_text_file(kind, path, CHARACTER_TOKENS, 3, Normalizer())


def test_a_damaged_table_is_refused():
    lm = SerializedLM.train("ngram", TEXTS, CHARACTER_TOKENS, 2)
    lm.tensors["words.child_offsets"][3] = 10**6
    with pytest.raises(ValueError, match="inconsistent"):
        lm.create_scorer(CHARACTER_TOKENS, CPU)


@pytest.mark.parametrize("kind", ["ngram", "neural"])
def test_every_family_fuses_a_saved_lm_while_streaming(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.lm.serialization.NEURAL_MAX_STEPS", 100)
    waveforms = [utterance.waveform for utterance in synthesize_utterances()[:2]]
    lm = SerializedLM.train(kind, ["fa do re"] * 200, create_tiny_model("ctc", {}, {}).tokens, 3)
    for family in ("ctc", "rna", "rnnt", "neural_transducer", "mocha", "las", "hybrid", "hmm"):
        model = create_tiny_model(family, {}, {}).eval()
        model.set_lm(lm)
        model.decode = DecodeOptions(beam=16, lm=kind, lm_weight=8, lm_bonus=1)
        save_model(model, tmp_path / "model")
        partials = collect_partials(load_model(tmp_path / "model").session(2), waveforms, 40)
        streamed_texts = [stream_partials[-1][1] for stream_partials in partials]
        assert streamed_texts == model.transcribe(waveforms) == ["fa do re"] * 2, family
