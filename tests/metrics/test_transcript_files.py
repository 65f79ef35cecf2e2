import json

import pandas as pd
import pytest

from harness.data.text import Normalizer
from harness.errors import InputError
from harness.metrics.transcripts import Transcript, match_transcripts, read_transcripts

EXPECTED_TEXTS = {"007": "hello, world", "u2": "null", "u3": ""}
RECORDS = [{"id": utterance_id, "text": text} for utterance_id, text in EXPECTED_TEXTS.items()]


def read_content(tmp_path, name, content, role="hypothesis"):
    path = tmp_path / name
    path.write_bytes(content.encode())
    return read_transcripts(path, role)


def get_texts(transcripts):
    return {utterance_id: transcript.text for utterance_id, transcript in transcripts.items()}


@pytest.mark.parametrize("name", ["text", "named_format"])
@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".txt", "007 hello, world\nu2 null\n\nu3\n"),
        (".txt", "\ufeffID Text\r\n007 hello, world\r\nu2\tnull\r\nu3 \r\n"),
        (".trn", ";; comment\nhello, world (007)\nnull (u2 -512)\n(u3)\n"),
        (".csv", "007,hello, world\nu2,null\nu3,\n"),
        (".csv", '"007","hello, world"\nu2,null\nu3,\n'),
        (".csv", 'Run 4\n\nText,Utterance ID\n"hello, world",007\n,\nnull,u2\n,u3\n'),
        (".csv", "id;reference;hypothesis\n007;a;hello, world\nu2;b;null\nu3;c\n"),
        (".csv", "007|hello, world\nu2|null\nu3|\n"),
        (".tsv", "007\thello, world\nu2\tnull\nu3\t\n"),
        (".tsv", 'path\tnote\tsentence\n007\t"open\thello, world\nu2\t\tnull\nu3\t\t\n'),
        (".jsonl", "\n".join(map(json.dumps, RECORDS))),
        (".json", json.dumps(RECORDS, indent=1)),
        (".json", json.dumps(EXPECTED_TEXTS, indent=1)),
    ],
)
def test_formats_give_the_same_transcripts(tmp_path, name, suffix, content):
    name = name if name == "text" else name + suffix
    assert get_texts(read_content(tmp_path, name, content)) == EXPECTED_TEXTS


def test_binary_tables_keep_cells_as_text(tmp_path):
    table = pd.DataFrame(RECORDS).assign(Speaker="ann")
    table.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    table.to_parquet(tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        transcripts = read_transcripts(tmp_path / name)
        assert get_texts(transcripts) == EXPECTED_TEXTS
        assert transcripts["u2"].speaker == "ann"


def test_role_selects_the_column(tmp_path):
    content = json.dumps({"audio_filepath": "a.wav", "text": "one", "pred_text": "won"})
    assert read_content(tmp_path, "a.json", content, "reference")["a.wav"].text == "one"
    assert read_content(tmp_path, "a.json", content, "hypothesis")["a.wav"].text == "won"


@pytest.mark.parametrize(
    "content", ["a 1 2 3 4\nb 5 6 7 8\n", "a yes (laughs)\nb no (laughs)\n", "a x, y\nb z, w\n"]
)
def test_kaldi_text_is_not_mistaken_for_another_format(tmp_path, content):
    expected = dict(line.split(" ", 1) for line in content.splitlines())
    assert get_texts(read_content(tmp_path, "text", content)) == expected


def test_ctm_gives_word_spans_in_time_order(tmp_path):
    content = "a 1 0.5 0.25 two 0.9\na 1 0.0 0.5 one\nb A 0 1.0 yes\nb B 1 1.0 no\n"
    transcripts = read_content(tmp_path, "output", content)
    assert transcripts["a"] == Transcript("one two", word_spans_s=[(0, 0.5), (0.5, 0.75)])
    assert get_texts(transcripts) == {"a": "one two", "b-A": "yes", "b-B": "no"}


@pytest.mark.parametrize("text", [{}, {"text": "Um, twenty one well-known Cats."}])
def test_emission_times_follow_the_words_through_normalization(tmp_path, text):
    words = [
        {"word": word, "emitted_s": index}
        for index, word in enumerate(["um", "twenty", "one", "well-known", "cats"])
    ]
    content = json.dumps({"id": "a", "words": words, **text})
    transcript = read_content(tmp_path, "a.jsonl", content)["a"]
    normalized = transcript.normalize(Normalizer(name="whisper_english"))
    assert normalized == Transcript("21 well known cats", emitted_s=[2, 3, 3, 4])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text", "a x\na y\n", "line 2: the id a appears a second time"),
        ("text", "x (a)\ny (b)\nz\n", "line 3: expected the trn format"),
        ("a.trn", "{ x / y } (a)\n", "alternatives"),
        ("a.ctm", "a 1 zero 1 x\n", "the start is 'zero'"),
        ("a.csv", "a,ann,x\nb,bob,y\n", "Add a header"),
        ("a.csv", "id,text\na,x, y\n", "line 2: the row has 3 cells"),
        ("a.csv", 'id,text\na,"x\nb,y\n', "line 2: a quotation mark is unbalanced"),
        ("a.csv", "id,text\n,x\n", "the id is empty"),
        ("a.jsonl", '{"id": "a", "text": "x"}\n{"id": \n', "line 2"),
        ("a.jsonl", '{"name": "a", "text": "x"}\n', "found name, text"),
        ("a.xlsx", "a x", "not an Excel workbook"),
        ("a.parquet", "a x", "not a Parquet file"),
    ],
)
def test_malformed_files_are_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, name, content)


def test_audio_paths_match_ids_only_when_unique():
    keys = ["/data/a/9.wav", "b/9.WAV", "7.flac", "8", "x"]
    transcripts = {key: Transcript(key) for key in keys}
    matched, unmatched_keys = match_transcripts(transcripts, ["b/9", "a/9", "a/7", "b/7", "8"])
    assert get_texts(matched) == {"b/9": "b/9.WAV", "a/9": "/data/a/9.wav", "8": "8"}
    assert unmatched_keys == ["7.flac", "x"]
