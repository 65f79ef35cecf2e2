import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from harness.data import normalization
from harness.data.text import Normalizer, get_cer_characters, is_mostly_unspaced, split_units
from harness.data.tokens import BLANK_ID, Tokenizer, TokenOptions
from harness.errors import InputError
from harness.storage import compute_hash


@pytest.mark.parametrize("name", ["basic", "v1"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello,  WORLD!", "hello world"),
        ("a\tb\nc\u00a0d\u3000e\u200bf", "a b c d e f"),
        ("well-known", "well known"),
        ("किताब।", "किताब"),
        ("Straße", "strasse"),
        (unicodedata.normalize("NFD", "한국 café"), "한국 café"),
        ("می\u200cروم", "می\u200cروم"),
        ("น้ำ", "น้ำ"),
        ("\ufeffsoft\u00adhyphen", "softhyphen"),
        ("007 null NaN 10²", "007 null nan 10²"),
        ("...", ""),
    ],
)
def test_rules_shared_by_basic_and_v1(name, text, expected):
    assert Normalizer(name=name)(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We'll press # then *.", "we'll press # then *"),
        ("-5, −5, -$5, .5, 5 %, 1.5, 3:30, 1/2", "-5 -5 -$5 .5 5% 1.5 3:30 1/2"),
        ("covid-19, 1-5, wait--5. 6...7", "covid 19 1 5 wait 5 6 7"),
        ("温度-5度。", "温度-5度"),
        ("AT&T, C++ and/or a < b > c", "at&t c++ and or a < b > c"),
        ("1,000 10,00,000 1\u202f000 12,345.678", "1000 1000000 1000 12345.678"),
        ("1,5 0,125 1.000", "1,5 0,125 1.000"),
        ("[noise] turn <unk> on <COMMA>", "turn on"),
        ("<s> {breath} ++UH++ [a [b] c] ♪ <i>go</i> (now) </s>", "go now"),
        ("donʼt don´t don’t don`t", "don't don't don't don't"),
        ("‘Hello,’ she said, 'it's *so* late'", "hello she said it's so late"),
        ("the dogs' bowl, 'tis the 80's", "the dogs' bowl tis the 80's"),
        ("ＡＢＣ １２３ ｶﾞ ﬁn", "abc 123 ガ fin"),
        ("İstanbul col·legi", "istanbul col·legi"),
    ],
)
def test_basic_keeps_meaning_and_removes_annotation(text, expected):
    assert Normalizer()(text) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("tr", "IŞIK İyi", "ışık iyi"),
        ("TR_tr", unicodedata.normalize("NFD", "IŞIK İyi"), "ışık iyi"),
        ("de", "1.000,5 1,000", "1000,5 1,000"),
        ("de-CH", "1.000 1,000", "1.000 1000"),
        ("es-MX", "1.000 1,000", "1.000 1000"),
        ("en", "IT 1,000.5", "it 1000.5"),
    ],
)
def test_language_selects_case_and_number_rules(language, text, expected):
    assert Normalizer(language=language)(text) == expected


def test_v1_keeps_the_rules_of_version_0_2():
    assert Normalizer(name="v1")("We’ll [noise] -1,000.5% <unk>") == "well noise 1 000 5 <unk>"


def test_case_and_punctuation_can_be_kept():
    assert Normalizer(keep_case=True)("Hi,  you! [cough]") == "Hi you"
    assert Normalizer(keep_punctuation=True)("Hi,  you’re 'in'! [cough]") == "hi, you're 'in'!"
    assert Normalizer(name="v1", keep_case=True, keep_punctuation=True)("Hi,  you!") == "Hi, you!"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Grey won't pay twenty-one dollars", "mister gray will not pay $21"),
        ("the man's favourite colour, um, [noise]", "the man is favorite color"),
    ],
)
def test_whisper_english_gives_whispers_output(text, expected):
    assert Normalizer(name="whisper_english")(text) == expected


def test_the_whisper_spelling_table_is_unchanged():
    table = normalization._load_whisper_normalizer().standardize_spellings.mapping
    assert compute_hash(table)[:12] == "db8f948d4a20"


def test_whisper_english_names_its_optional_dependencies(monkeypatch):
    normalization._load_whisper_normalizer.cache_clear()
    monkeypatch.setitem(sys.modules, "transformers.models.whisper.english_normalizer", None)
    with pytest.raises(InputError, match=r"pip install '\.\[pretrained\]'"):
        Normalizer(name="whisper_english")("text")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "whisper_english", "keep_case": True}, "do not apply"),
        ({"name": "whisper_english", "language": "de"}, "is for English"),
        ({"language": "Turkish"}, "expected a code"),
    ],
)
def test_options_that_cannot_act_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        Normalizer(**options)


@pytest.mark.parametrize("name", ["basic", "v1"])
@settings(derandomize=True, max_examples=300)
@given(text=st.text() | st.text("aI10 ',.-%*[]<>$"))
def test_normalization_is_idempotent(name, text):
    normalizer = Normalizer(name=name)
    assert normalizer(normalizer(text)) == normalizer(text)


def test_unspaced_scripts_are_counted_in_characters():
    assert split_units("今天 用wifi 6 吧") == ["今", "天", "用", "wifi", "6", "吧"]
    assert split_units("ที่นี่") == ["ที่", "นี่"]
    assert split_units("한국 किताब") == ["한국", "किताब"]
    assert get_cer_characters("今天 天气 wifi 6") == "今天天气wifi 6"
    assert is_mostly_unspaced(["今天天气 ok"])
    assert not is_mostly_unspaced(["한국 말", "tokyo is 東"])


@pytest.mark.parametrize("kind", ["char", "subword", "word"])
def test_encoding_and_decoding_preserve_text(kind):
    texts = ["the cat sat"] * 300 + ["a quiz", "ﬁ ½ ᄒ 한국 किताब", "<unk> <s> $5", "今天ok好"]
    tokens = Tokenizer.train(TokenOptions(kind=kind, size=256), texts)
    for text in set(texts):
        assert BLANK_ID not in tokens.encode(text)
        assert get_cer_characters(tokens.decode(tokens.encode(text))) == get_cer_characters(text)
    assert tokens.compute_unencodable_rate(["cats sat"]) == (50 if kind == "word" else 0)
    assert tokens.compute_unencodable_rate(["ж sat"]) == 50


def test_each_character_is_one_token():
    tokens = Tokenizer.train(TokenOptions(kind="char"), ["go left"])
    assert len(tokens.encode("go left")) == len("go left")


def test_the_most_frequent_word_becomes_one_subword():
    texts = ["left"] * 50 + ["right rights righted"]
    tokens = Tokenizer.train(TokenOptions(kind="subword", size=16), texts)
    assert len(tokens.encode("left")) == 1 < len(tokens.encode("right"))
