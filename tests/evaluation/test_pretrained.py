import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from harness.baselines.huggingface import CTCModel
from harness.baselines.local_agreement import MAX_BUFFER_SAMPLES, LocalAgreement
from harness.baselines.options import PretrainedOptions
from harness.baselines.pretrained import load_pretrained_transcriber
from harness.baselines.scoring import score_baseline, validate_baseline
from harness.conformance.synthetic import synthesize_utterances
from harness.data.audio import SAMPLE_RATE
from harness.data.text import Normalizer
from harness.errors import InputError
from harness.evaluation.options import EvaluationOptions
from harness.recognizer.transcriber import AudioBatch, LiveTranscriber
from tests.evaluation.tiny_models import save_ctc_model, save_whisper_model

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {"ctc": save_ctc_model(root / "ctc"), "whisper": save_whisper_model(root / "whisper")}


def load_transcriber(directory, language=None, **options):
    options = PretrainedOptions(model=str(directory), **options)
    return load_pretrained_transcriber(options, Normalizer(language=language), CPU)


def create_waveforms():
    waveforms = [utterance.waveform for utterance in synthesize_utterances()[:4]]
    return [waveforms[0][:10], np.concatenate(waveforms), *waveforms]


@pytest.mark.parametrize("kind", ["ctc", "whisper"])
def test_transcripts_do_not_depend_on_the_batch(kind, model_directories):
    transcriber = load_transcriber(model_directories[kind], batch_size=3)
    waveforms = create_waveforms()
    texts = [hypothesis.text for hypothesis in transcriber.transcribe(AudioBatch(waveforms))]
    assert texts == [transcriber.transcribe(AudioBatch([each]))[0].text for each in waveforms]
    assert len(set(texts)) > 2
    assert all(text == Normalizer()(text) for text in texts)


def test_whisper_reads_audio_beyond_its_window(model_directories):
    model = load_transcriber(model_directories["whisper"], "en").model
    windows = []
    model.network.get_encoder().register_forward_hook(lambda *_: windows.append(1))
    model.transcribe([np.tile(create_waveforms()[1], 3)[: 7 * SAMPLE_RATE]])
    assert len(windows) >= 4


def test_whisper_is_told_the_language(model_directories):
    model = load_transcriber(model_directories["whisper"], "de-AT").model
    inputs = []
    decoder_embedding = model.network.get_decoder().embed_tokens
    decoder_embedding.register_forward_hook(lambda _, args, __: inputs.append(args[0].tolist()))
    model.transcribe(create_waveforms()[2:3])
    assert inputs[0][0][1] == model.network.generation_config.lang_to_id["<|de|>"]
    with pytest.raises(InputError, match="language is tr"):
        load_transcriber(model_directories["whisper"], "tr")


def test_ctc_windows_keep_each_frame_once():
    def compute_logits(samples):
        frames = samples.unfold(0, 400, 320)[:, 0].long()  # wav2vec 2.0's receptive field and hop
        return SimpleNamespace(logits=torch.nn.functional.one_hot(frames, 7)[None])

    def extract_features(samples, **_):
        return transformers.BatchFeature({"samples": torch.from_numpy(samples)})

    compute_logits.device = CPU
    tokenizer = SimpleNamespace(decode=lambda ids: "".join(map(str, ids)), all_special_tokens=[])
    model = CTCModel(compute_logits, extract_features, tokenizer)
    for sample_count in (64 * SAMPLE_RATE + 50, 75 * SAMPLE_RATE):
        symbols = np.random.default_rng(0).integers(7, size=sample_count // 320 + 1)
        waveform = np.repeat(symbols, 320)[:sample_count].astype(np.float32)
        expected = symbols[: (sample_count - 400) // 320 + 1]
        assert model.transcribe([waveform]) == ["".join(map(str, expected))]


def test_ctc_keeps_double_letters_and_drops_special_tokens(model_directories):
    model = load_transcriber(model_directories["ctc"]).model
    assert model._decode_symbols([5, 6, 6, 0, 6, 3, 7, 4, 0, 9]) == "DOOR M"


def test_local_agreement_commits_what_two_decodings_share():
    texts = ["I", "I scream.", "I scream, four", "Ice cream for a", "Ice cream for all", "x"]
    texts[-1] = "Ice cream for all of us."
    policy = LocalAgreement(lambda waveform: texts[(len(waveform) - 1) // 10], 10)
    committed = [policy.push(np.zeros(10, np.float32)).strip() for _ in range(5)]
    assert committed == ["", "I", "I scream,", "I scream,", "I scream, for"]
    policy.push(np.zeros(3, np.float32))
    assert policy.finish().strip() == "I scream, for all of us."


def test_local_agreement_trims_a_long_stream_without_losing_a_word():
    def transcribe(waveform):
        """Each burst spells its amplitude, and one that is cut off is misrecognized."""
        lengths.append(len(waveform))
        ends = np.flatnonzero((waveform[:-1] > 0) & (waveform[1:] == 0))
        words = [f"w{int(amplitude)}" for amplitude in waveform[ends]]
        return " ".join([*words, *[f"cut{len(waveform)}"] * bool(waveform[-1])])

    lengths = []
    bursts = [np.pad(np.full(7000, index, np.float32), 2100) for index in range(1, 101)]
    waveform = np.concatenate(bursts)
    policy = LocalAgreement(transcribe, SAMPLE_RATE)
    chunks = np.array_split(waveform, 91)
    texts = [*map(policy.push, chunks), policy.finish()]
    assert texts[-1].split() == [f"w{index}" for index in range(1, 101)]
    assert all(later.startswith(earlier) for earlier, later in pairwise(texts))
    assert len(texts[-2].split()) >= 96 and max(lengths) <= MAX_BUFFER_SAMPLES


def test_batched_prefixes_give_the_partials_of_a_live_stream(model_directories):
    transcriber = load_transcriber(model_directories["ctc"], streaming=True, update_ms=200)
    batch = AudioBatch(create_waveforms())
    hypotheses = transcriber.transcribe_with_partials(batch)
    assert hypotheses == LiveTranscriber.transcribe_with_partials(transcriber, batch)
    assert len(hypotheses[1].partials) > 1


def test_pretrained_baseline_is_scored_like_a_trained_model(model_directories, corpus):
    options = PretrainedOptions(model=str(model_directories["ctc"]))
    evaluation = EvaluationOptions(conditions=["noise_0db"], timed_seconds=1)
    scores = score_baseline(options, corpus, evaluation, CPU)
    clean, noisy = scores.tests
    assert scores.dev["wer"] > 50 and clean.metrics["rtf"] > 0
    assert clean.metrics["pretrained_parameters"] > 1000 and not clean.metrics["streaming"]
    assert (clean.utterances["hypothesis"] != noisy.utterances["hypothesis"]).any()
    for row in clean.utterances.itertuples():
        assert row.emitted_s == [row.seconds] * len(row.hypothesis.split())


def test_unusable_models_are_refused(tmp_path):
    with pytest.raises(InputError, match="lacks lm_head"):
        load_transcriber(save_ctc_model(tmp_path / "encoder", transformers.Wav2Vec2Model))
    pickled = save_ctc_model(tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        load_transcriber(pickled)
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    with pytest.raises(InputError, match="expected Whisper or a CTC model"):
        load_transcriber(tmp_path / "bert")


def test_missing_extra_is_named(corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"\[pretrained\]"):
        validate_baseline(PretrainedOptions(), corpus)
