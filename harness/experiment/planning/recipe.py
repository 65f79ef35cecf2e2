"""Corpus-dependent defaults, for `recipe: auto`. They are the same for every family of a study."""

from functools import lru_cache

from harness.data.corpus import Corpus, compute_hours
from harness.data.text import split_units
from harness.experiment.config.loader import SettingsLayer
from harness.experiment.config.schema import TrialSettings

MAX_CLOSED_VOCABULARY = 300  # distinct training words of digits, spelling or commands
SMALL_CORPUS_HOURS = 3
MIN_EPOCHS = 3
MIN_EPOCHS_FOR_MASKING = 15  # with fewer the model underfits, and masks only slow it down

CLOSED_VOCABULARY_DEFAULTS: SettingsLayer = {"budget.parameters": 500_000, "budget.epochs": 40}
# Decoders that train in parallel over labels, since a sentence has many.
PROSE_DEFAULTS: SettingsLayer = {
    "training.learning_rate": 0.005,
    "decode.lm": "ngram",
    "decode.beam": 8,
    "las.decoder": "transformer",
    "hybrid.decoder": "transformer",
    "mocha.context": "current",
    "hmm.word_penalty": 2.0,
}


def suggest_settings(corpus: Corpus, settings: TrialSettings) -> SettingsLayer:
    """Return dotted defaults for training `settings` on `corpus`, prerequisites first."""
    if count_distinct_words(corpus) <= MAX_CLOSED_VOCABULARY:
        return dict(CLOSED_VOCABULARY_DEFAULTS)
    hours = compute_hours(corpus.get_training_subset(settings.data.train_hours))
    is_small = hours < SMALL_CORPUS_HOURS
    max_epochs, max_audio_hours = (6, 50) if settings.encoder.pretrained else (40, 160)
    epochs = max(MIN_EPOCHS, min(max_epochs, round(max_audio_hours / hours)))
    has_small_model = is_small and not settings.encoder.pretrained
    defaults = PROSE_DEFAULTS | {
        "budget.parameters": 500_000 if has_small_model else 1_000_000,
        "budget.epochs": epochs,
        "tokens.size": 64 if is_small else 128,
        "training.batch_seconds": 40 if is_small else 80,
    }
    if not has_small_model and settings.budget.parameters is None:
        defaults |= {f"{family}.size": 96 for family in ("las", "hybrid", "two_pass", "mocha")}
    if epochs < MIN_EPOCHS_FOR_MASKING:
        defaults |= {"augment.time_masks_per_second": 0.0, "augment.frequency_masks": 0}
    return defaults


@lru_cache
def count_distinct_words(corpus: Corpus) -> int:
    return len({unit for text in corpus.get_split("train")["text"] for unit in split_units(text)})
