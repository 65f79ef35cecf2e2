"""Files that all trials on a corpus share: built once, cached beside it, rebuilt if damaged."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from harness.aligner.word_times import (
    ALIGNER_REVISION,
    load_word_times,
)
from harness.data.corpus import LEXICON_FILE, Corpus
from harness.data.feature_cache import FEATURE_REVISION, FeatureCache
from harness.data.features import FeatureOptions, LogMel
from harness.data.lexicon import read_pronunciations
from harness.data.tokens import Tokenizer, TokenOptions
from harness.errors import InputError
from harness.experiment.config.schema import TrialSettings
from harness.lm.serialization import LM_REVISION, SerializedLM
from harness.recognizer.model import Recognizer
from harness.recognizer.model_file import load_model, read_tensors, write_tensors
from harness.storage import (
    compute_file_hash,
    compute_hash,
    read_json,
    remove_path,
    verify_checksum,
    write_checksum,
    write_json,
)

logger = logging.getLogger(__name__)

# Increment a revision when a code change gives another artifact for equal inputs.
ARTIFACT_REVISIONS = {
    "features": FEATURE_REVISION,
    "tokens": 1,
    "lm": LM_REVISION,
    "word_times": ALIGNER_REVISION,
}


def ensure_artifact(path: Path, kind: str, build_artifact: Callable[[], object]) -> None:
    """Call `build_artifact` to write `path`, unless it is intact and of the current revision.

    `kind` is a key of `ARTIFACT_REVISIONS`.
    """
    revision = ARTIFACT_REVISIONS[kind]
    if verify_checksum(path, revision):
        return
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not verify_checksum(path, revision):  # another process may have built it
            remove_path(path)
            build_artifact()
            write_checksum(path, revision)


def load_tokens(corpus: Corpus, options: TokenOptions) -> Tokenizer:
    """Return the tokenizer that `options` describes, trained on the training split."""
    _require_training_split(corpus)
    path = corpus.directory / f"tokens-{_compute_tokens_key(options)[:8]}.json"
    ensure_artifact(
        path, "tokens", lambda: write_json(path, asdict(_train_tokenizer(corpus, options)))
    )
    return Tokenizer(**read_json(path))


def load_trial_tokens(corpus: Corpus, settings: TrialSettings) -> Tokenizer:
    """Return the tokenizer of a trial: that of `training.init_from`, if it is set."""
    if not settings.training.init_from:
        return load_tokens(corpus, settings.tokens)
    _require_training_split(corpus)
    return load_initial_model(settings).tokens


def load_initial_model(settings: TrialSettings) -> Recognizer:
    """Return the model of `training.init_from`, which may use the trial's own plugins."""
    assert settings.training.init_from
    return load_model(Path(settings.training.init_from), settings.family, settings.encoder.kind)


def ensure_lm(corpus: Corpus, settings: TrialSettings) -> Path:
    """Return the file of the language model of `settings.decode`, which all families share."""
    decode = settings.decode
    is_arpa = decode.lm == "ngram" and bool(decode.lm_arpa)
    source = decode.lm_arpa if is_arpa else decode.lm_text
    text_key = compute_file_hash(Path(source)) if source else settings.data.train_hours
    init_from = settings.training.init_from
    tokens_key = (
        compute_file_hash(Path(init_from)) if init_from else _compute_tokens_key(settings.tokens)
    )
    key = compute_hash(decode.lm, decode.lm_order, is_arpa, text_key, tokens_key)
    path = corpus.directory / f"lm-{key[:8]}.safetensors"

    def build_lm() -> None:
        logger.info("Building the %s language model", decode.lm)
        lm = _train_lm(corpus, settings, Path(source) if source else None, is_arpa)
        write_tensors(path, lm.description, lm.tensors)

    ensure_artifact(path, "lm", build_lm)
    return path


def load_lm(corpus: Corpus, settings: TrialSettings) -> SerializedLM:
    """Return the language model of `settings.decode`."""
    return SerializedLM(*read_tensors(ensure_lm(corpus, settings)))


def ensure_word_times(corpus: Corpus) -> None:
    """Compute the forced alignment of `corpus`, unless it is cached."""
    load_word_times(corpus)


def ensure_features(corpus: Corpus, options: FeatureOptions) -> None:
    """Compute the log-mel features of `corpus`, unless they are cached."""
    FeatureCache(corpus, LogMel(options)).ensure_built()


def _require_training_split(corpus: Corpus) -> None:
    if "train" not in corpus.info["splits"]:
        raise InputError("The corpus has no training split. Name one with data.splits.train.")


def _compute_tokens_key(options: TokenOptions) -> str:
    lexicon = options.lexicon if options.kind == "phoneme" else None
    lexicon_hash = lexicon and compute_file_hash(Path(lexicon))
    return compute_hash(options.kind, options.size, lexicon_hash, ARTIFACT_REVISIONS["tokens"])


def _train_tokenizer(corpus: Corpus, options: TokenOptions) -> Tokenizer:
    if options.kind != "phoneme":
        return Tokenizer.train(options, corpus.get_split("train")["text"])
    lexicon = Path(options.lexicon or corpus.directory / LEXICON_FILE)
    if not lexicon.is_file():
        raise InputError(
            "Phoneme tokens need a pronunciation dictionary. Give it as tokens.lexicon."
        )
    pronunciations = read_pronunciations(lexicon, corpus.normalizer)
    return Tokenizer.from_lexicon(pronunciations, corpus.index["text"])


def _train_lm(
    corpus: Corpus, settings: TrialSettings, source: Path | None, is_arpa: bool
) -> SerializedLM:
    tokens = load_trial_tokens(corpus, settings)
    decode = settings.decode
    if source is None:
        texts = corpus.get_training_subset(settings.data.train_hours)["text"].tolist()
        return SerializedLM.train(decode.lm, texts, tokens, decode.lm_order)
    if is_arpa:
        return SerializedLM.from_arpa(source, tokens, corpus.normalizer)
    return SerializedLM.from_text_file(
        decode.lm, source, tokens, decode.lm_order, corpus.normalizer
    )
