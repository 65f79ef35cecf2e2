import numpy as np
import pytest
import soundfile
from pydantic import ValidationError
from pyroomacoustics.experimental import measure_rt60

from harness.data.audio import SAMPLE_RATE
from harness.data.augment import AugmentOptions, apply_masks
from harness.data.condition_augment import ConditionAugmenter
from harness.data.feature_cache import FeatureCache
from harness.data.features import FeatureOptions, LogMel
from harness.data.noise import compute_power
from harness.errors import InputError
from harness.evaluation.conditions import (
    ConditionedAudio,
    filter_telephone_band,
    simulate_room_response,
)
from harness.evaluation.options import EvaluationOptions


def create_tone(frequency_hz, sample_count=SAMPLE_RATE):
    phases = 2 * np.pi * frequency_hz * np.arange(sample_count) / SAMPLE_RATE
    return (0.3 * np.sin(phases)).astype(np.float32)


def compute_ratio_db(first, second):
    return 10 * np.log10(compute_power(first) / compute_power(second))


@pytest.fixture
def utterance_index(corpus):
    return corpus.get_split("test").index[0]


@pytest.mark.parametrize(
    ("condition", "snr_db"), [("noise_10db", 10), ("noise_2.5db", 2.5), ("babble_-1db", -1)]
)
def test_additive_conditions_have_their_snr(condition, snr_db, corpus, utterance_index):
    clean = corpus.read_waveform(utterance_index)
    noisy = ConditionedAudio(corpus, condition).read_waveform(utterance_index)
    assert compute_ratio_db(clean, noisy - clean) == pytest.approx(snr_db, abs=0.01)


@pytest.mark.parametrize("condition", ["noise_0db", "babble_5db", "reverb_200ms+telephone"])
def test_a_condition_depends_on_the_utterance_alone(condition, corpus):
    indices = corpus.get_split("test").index[:3]
    forward = list(map(ConditionedAudio(corpus, condition).read_waveform, indices))
    backward = list(map(ConditionedAudio(corpus, condition).read_waveform, indices[::-1]))
    for index, first, second in zip(indices, forward, backward[::-1], strict=True):
        assert np.array_equal(first, second) and first.dtype == np.float32
        assert len(first) == len(corpus.read_waveform(index))
        assert not np.allclose(first, corpus.read_waveform(index), atol=0.01)


def test_noise_files_replace_white_noise(corpus, utterance_index, tmp_path):
    (tmp_path / "street").mkdir()
    soundfile.write(tmp_path / "street/HUM.WAV", create_tone(6000, 800), SAMPLE_RATE)
    (tmp_path / "README").write_text("not audio")
    noisy = ConditionedAudio(corpus, "noise_20db", str(tmp_path)).read_waveform(utterance_index)
    clean = corpus.read_waveform(utterance_index)
    peak_bin = np.abs(np.fft.rfft(noisy - clean)).argmax()
    assert peak_bin * SAMPLE_RATE / len(clean) == pytest.approx(6000, abs=5)
    assert compute_ratio_db(clean, noisy - clean) == pytest.approx(20, abs=0.01)


def test_unusable_noise_files_are_named(corpus, utterance_index, tmp_path):
    with pytest.raises(InputError, match="contains none"):
        EvaluationOptions(noise_files=str(tmp_path)).validate_for_corpus(corpus)
    soundfile.write(tmp_path / "quiet.wav", np.zeros(800), SAMPLE_RATE)
    with pytest.raises(InputError, match=r"quiet\.wav"):
        ConditionedAudio(corpus, "noise_5db", str(tmp_path)).read_waveform(utterance_index)


def test_telephone_band_passes_speech_frequencies_without_delay():
    passed = create_tone(1010, 16_001)
    assert compute_ratio_db(passed, filter_telephone_band(passed) - passed) > 30
    for frequency_hz in (100, 3800, 6000):
        tone = create_tone(frequency_hz)
        assert compute_ratio_db(tone, filter_telephone_band(tone)) > 30
    assert len(filter_telephone_band(passed[:3])) == 3


def test_room_response_starts_at_the_direct_path_and_has_its_decay_time():
    response = simulate_room_response(0, 400)
    assert np.abs(response[:2]).max() > 0.5 * np.abs(response).max()
    assert measure_rt60(response, SAMPLE_RATE, decay_db=20) == pytest.approx(0.4, rel=0.3)


def test_condition_names():
    options = EvaluationOptions(conditions=["Noise_10dB", "reverb+babble_+5db", "noise_10db"])
    assert options.conditions == ("clean", "noise_10db", "reverb+babble_+5db")
    assert EvaluationOptions(conditions="telephone").conditions == ("clean", "telephone")
    for name in ("noise", "noise_10", "reverb_5ms", "noise_999db", "telephone+"):
        with pytest.raises(ValidationError):
            EvaluationOptions(conditions=[name])


@pytest.fixture
def distort(corpus):
    """Returns the mel powers of `samples` before and after augmentation with these options."""
    cache = FeatureCache(corpus, LogMel(FeatureOptions()))
    cache.ensure_built()

    def distort_samples(samples, **options):
        log_mels = cache.front_end.compute_utterances([samples])[0].numpy()
        indices = corpus.get_split("train").index
        augmenter = ConditionAugmenter(AugmentOptions(**options), cache, indices)
        distorted = augmenter.distort_log_mels(log_mels, np.random.default_rng(0))
        assert distorted.dtype == np.float32
        return np.exp(log_mels), np.exp(distorted)

    return distort_samples


@pytest.mark.parametrize("kind", ["noise", "babble"])
def test_augmentation_adds_power_at_its_snr(kind, distort):
    clean, noisy = distort(create_tone(1000), min_snr_db=10, max_snr_db=10, **{kind: 1})
    assert (noisy - clean).sum() / clean.sum() == pytest.approx(0.1, rel=0.01)


def test_augmentation_uses_noise_files(distort, tmp_path):
    soundfile.write(tmp_path / "hum.flac", create_tone(6000), SAMPLE_RATE)
    clean, noisy = distort(create_tone(1000), noise=1, noise_files=str(tmp_path))
    assert (noisy - clean).sum(0).argmax() == distort(create_tone(6000))[0].sum(0).argmax()


def test_telephone_augmentation_matches_the_filtered_waveform(distort):
    noise = np.random.default_rng(1).normal(0, 0.1, SAMPLE_RATE).astype(np.float32)
    wideband, augmented = (powers[5:-5].mean(0) for powers in distort(noise, telephone=1))
    filtered = distort(filter_telephone_band(noise))[0][5:-5].mean(0)
    np.testing.assert_allclose(augmented[10:25], filtered[10:25], rtol=0.1)
    assert (np.maximum(augmented, filtered)[-7:] < 1e-5 * wideband[-7:]).all()


def test_reverb_augmentation_keeps_the_power_and_adds_a_decay(distort):
    clean, reverberant = distort(np.pad(create_tone(1000, 1600), (0, 30_000)), reverb=1)
    assert reverberant.sum() == pytest.approx(clean.sum(), rel=0.01)
    levels_db = 10 * np.log10(reverberant.sum(1))
    assert 0.2 <= 60 / (levels_db[15] - levels_db[25]) * 0.1 <= 0.9


def test_default_augmentation_draws_no_random_numbers(corpus):
    rng = np.random.default_rng(0)
    log_mels = np.zeros((5, 40), np.float32)
    augmenter = ConditionAugmenter(
        AugmentOptions(), FeatureCache(corpus, LogMel(FeatureOptions())), [0]
    )
    assert augmenter.distort_log_mels(log_mels, rng) is log_mels
    assert rng.random() == np.random.default_rng(0).random()


def test_time_masks_are_measured_in_milliseconds_at_any_frame_rate():
    options = AugmentOptions(time_masks_per_second=1, time_mask_ms=200, frequency_masks=0)
    for frame_ms in (10, 20):
        features = np.ones((400_000 // frame_ms, 2), np.float32)
        apply_masks(features, options, np.random.default_rng(0), frame_ms)
        assert 1 - features.mean() == pytest.approx(0.095, abs=0.01)
