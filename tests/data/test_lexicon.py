import pytest

from harness.data.lexicon import read_pronunciations
from harness.data.text import Normalizer
from harness.errors import InputError


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("stop 0.99 0.13 1.0 1.0 S T AA P\ngo G OW", {"stop": "S T AA P", "go": "G OW"}),
        ("stop\t1\t0.13\t1\t1\tS T AA P", {"stop": "S T AA P"}),
        ("a 1 AH\ngo 1 G OW", {"a": "AH", "go": "G OW"}),
        ("the 0.1 DH IY\nthe 9e-1 DH AH", {"the": "DH AH"}),
        ("oeuf 9 f\neux 2\nbon b O~", {"oeuf": "9 f", "eux": "2", "bon": "b O~"}),
        (";;; CMUdict\nA  AH0\nA(2)  EY1 # a letter", {"a": "AH0"}),
        ("we'll W IY L\nwell W EH L", {"well": "W EH L"}),
    ],
)
def test_phones_exclude_probabilities_and_comments(content, expected, tmp_path):
    (tmp_path / "lexicon").write_text(content)
    pronunciations = read_pronunciations(tmp_path / "lexicon", Normalizer(name="v1"))
    assert {word: " ".join(phones) for word, phones in pronunciations.items()} == expected


@pytest.mark.parametrize("content", ["stop", "stop 0.5"])
def test_a_word_without_phones_is_refused(content, tmp_path):
    (tmp_path / "lexicon").write_text(content)
    with pytest.raises(InputError, match=r"stop has.* no phones"):
        read_pronunciations(tmp_path / "lexicon")
