import itertools

import numpy as np
import pytest
import torch

from harness.aligner.word_times import load_word_times
from harness.conformance.synthetic import TONES_HZ
from harness.data import feature_cache
from harness.data.augment import AugmentOptions
from harness.data.batches import BatchDataset, load_batches
from harness.data.examples import TrainingUtterances
from harness.data.feature_cache import FeatureCache
from harness.data.features import FeatureOptions, LogMel
from harness.data.options import DataOptions
from harness.data.prepare import prepare_corpus
from harness.data.sampler import BatchSampler
from harness.data.tokens import Tokenizer, TokenOptions

AUGMENTATIONS = (
    "splice trim_end tempo warp gain_db tilt_db time_masks_per_second frequency_masks".split()
)
NO_AUGMENTATION = dict.fromkeys(AUGMENTATIONS, 0)


@pytest.fixture(scope="module")
def corpus(tone_corpus, tmp_path_factory):
    return prepare_corpus(DataOptions(source=str(tone_corpus)), tmp_path_factory.mktemp("cache"))


def create_tokenizer(corpus):
    return Tokenizer.train(TokenOptions(kind="word"), corpus.get_split("train").text)


def open_cache(corpus, mels=40):
    return FeatureCache(corpus, LogMel(FeatureOptions(mels=mels)))


def create_pipeline(corpus, seed=0, batch_seconds=None, **augment):
    cache = open_cache(corpus).ensure_built()
    rows = corpus.get_split("train")
    options = AugmentOptions(**augment)
    dataset = BatchDataset(
        cache, rows.index, cache.statistics, create_tokenizer(corpus), options, seed
    )
    utterances = TrainingUtterances(rows, load_word_times(corpus), cache)
    return dataset, BatchSampler(utterances, options, seed, 8, batch_seconds)


def load_examples(pipeline, first_step, step_count):
    dataset, sampler = pipeline
    plans = itertools.islice(sampler.iterate_plans(first_step), step_count)
    return [example for plan in plans for example in dataset[plan]]


def serialize_batches(pipeline, first_step=0, step_count=1, worker_count=0):
    batches = itertools.islice(load_batches(*pipeline, first_step, worker_count), step_count)
    return [[np.asarray(part).tobytes() for part in batch] for batch in batches]


@pytest.mark.parametrize("batch_seconds", [None, 0.01, 0.9, 5, 1000])
def test_an_epoch_has_each_utterance_once_with_unit_statistics(corpus, batch_seconds):
    pipeline = create_pipeline(corpus, batch_seconds=batch_seconds, **NO_AUGMENTATION)
    step_count = pipeline[1].batches_per_epoch
    examples = load_examples(pipeline, step_count, step_count)
    texts = [create_tokenizer(corpus).decode(example.labels) for example in examples]
    assert sorted(texts) == sorted(corpus.get_split("train").text)
    assert len(serialize_batches(pipeline, 0, step_count)) == step_count  # none is empty
    frames = np.concatenate([example.features for example in examples])
    assert np.allclose(frames.mean(0), 0, atol=0.01) and np.allclose(frames.std(0), 1, atol=0.01)


def test_batches_in_seconds_have_about_that_duration(corpus):
    batches = list(itertools.islice(load_batches(*create_pipeline(corpus, batch_seconds=6)), 12))
    assert all(3.5 < batch.lengths.sum() / 100 < 8 for batch in batches)
    assert len({len(batch.lengths) for batch in batches}) > 2


@pytest.mark.parametrize("batch_seconds", [None, 4])
def test_a_batch_depends_on_its_seed_and_step_alone(corpus, batch_seconds):
    pipeline = create_pipeline(corpus, 0, batch_seconds, splice=0.5)
    rng_state = torch.get_rng_state()
    in_order = serialize_batches(pipeline, 0, 12)
    assert torch.get_rng_state().equal(rng_state)
    assert serialize_batches(pipeline, 11)[0] == in_order[11] != in_order[6]
    assert serialize_batches(pipeline, 3, 9, worker_count=2) == in_order[3:]
    other_seed = create_pipeline(corpus, 1, batch_seconds, splice=0.5)
    assert serialize_batches(other_seed, 11)[0] != in_order[11]


def test_spliced_labels_stay_on_their_audio(corpus):
    pipeline = create_pipeline(corpus, **NO_AUGMENTATION | {"splice": 1, "tempo": 0.3})
    mean, deviation = open_cache(corpus).statistics
    tokens = create_tokenizer(corpus)
    bands = {word: set() for word in TONES_HZ}
    for example in load_examples(pipeline, 0, 5):
        for label, start, end in zip(example.labels, example.starts, example.ends, strict=True):
            log_mels = example.features[int((start + end) / 2)] * deviation + mean
            bands[tokens.decode([label])].add(log_mels.argmax())
    assert [len(peaks) for peaks in bands.values()] == [1] * 4
    assert len(set.union(*bands.values())) == 4


@pytest.mark.parametrize("field", AUGMENTATIONS)
def test_each_augmentation_changes_the_features(field, corpus):
    strength = 0.3 if field in ("splice", "trim_end", "tempo", "warp") else 2
    augmented = create_pipeline(corpus, **NO_AUGMENTATION | {field: strength})
    plain = create_pipeline(corpus, **NO_AUGMENTATION)
    assert serialize_batches(augmented) != serialize_batches(plain)


def test_training_subsets_are_nested(corpus):
    small = corpus.get_training_subset(0.002)
    large = corpus.get_training_subset(0.005)
    assert 0 < len(small) < len(large) < 36 and set(small.id) < set(large.id)


@pytest.mark.parametrize("name", ["frames.f16", "state.npz"])
def test_a_truncated_feature_cache_is_rebuilt(name, corpus):
    cache = open_cache(corpus, 20).ensure_built()
    expected = (cache.frames.tobytes(), cache.statistics.tobytes())
    path = cache.directory / name
    path.write_bytes(path.read_bytes()[:500])
    rebuilt = open_cache(corpus, 20).ensure_built()
    assert (rebuilt.frames.tobytes(), rebuilt.statistics.tobytes()) == expected


def test_an_interrupted_feature_cache_resumes(corpus, monkeypatch):
    monkeypatch.setattr(feature_cache, "SAVE_INTERVAL_SECONDS", 0)
    cache = open_cache(corpus, 21)
    compute_utterances = cache.front_end.compute_utterances
    calls = itertools.count()

    def fail_after_twenty_calls(*arguments):
        if next(calls) >= 20:
            raise KeyboardInterrupt
        return compute_utterances(*arguments)

    cache.front_end.compute_utterances = fail_after_twenty_calls
    with pytest.raises(KeyboardInterrupt):
        cache.ensure_built()
    assert 10 <= cache.read_state().is_computed.sum() <= 20
    resumed = open_cache(corpus, 21).ensure_built()
    expected = compute_utterances(list(map(corpus.read_waveform, corpus.index.index)))
    np.testing.assert_allclose(resumed.frames, torch.cat(expected), atol=0.02)
    training_frames = torch.cat([expected[index] for index in corpus.get_split("train").index])
    np.testing.assert_allclose(resumed.statistics[0], training_frames.mean(0), atol=1e-3)


@pytest.mark.parametrize("splice", [0, 1])
def test_trimmed_examples_end_with_their_last_word(corpus, splice):
    for example in load_examples(create_pipeline(corpus, splice=splice, trim_end=1), 0, 3):
        assert 0 <= len(example.features) - example.ends[-1] < 1.5


def test_splice_repeats_adds_repeated_words(corpus):
    def compute_repeat_fraction(probability):
        pipeline = create_pipeline(corpus, splice=1, splice_repeats=probability)
        labels = [example.labels for example in load_examples(pipeline, 0, 10)]
        return np.mean([a == b for row in labels for a, b in itertools.pairwise(row)])

    assert compute_repeat_fraction(1) > compute_repeat_fraction(0) + 0.3
