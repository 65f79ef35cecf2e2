"""Resolve each sweep point into a trial: prepare its corpus and tokens, and size its model."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from harness.baselines.scoring import validate_baseline
from harness.data.corpus import Corpus, compute_hours
from harness.data.prepare import prepare_corpus
from harness.data.text import split_units
from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.experiment.config.schema import TrialSettings
from harness.experiment.config.sweep import SweepPoint
from harness.experiment.config.validation import resolve_with_defaults
from harness.experiment.planning.corpus_artifacts import load_initial_model, load_trial_tokens
from harness.experiment.planning.plugins import validate_plugins
from harness.experiment.planning.recipe import suggest_settings
from harness.experiment.planning.trial import Trial
from harness.recognizer.spec import ModelSpec
from harness.storage import compute_hash, require_workdir
from harness.training.initialization import require_encodable_text, size_like_model
from harness.training.sizing import build_probe_model, size_model

TRAIN_HOURS_TOLERANCE = 1.05  # the published size of a corpus is rounded

Value = TypeVar("Value")


class _SizedModel(NamedTuple):
    spec: ModelSpec
    parameter_count: int = 0
    streaming: bool = False


@dataclass
class Planner:
    """Prepares each corpus once and sizes each model once, for trials on `device_type`."""

    workdir: Path
    device_type: str = "cpu"
    _cache: dict[str, Any] = field(default_factory=dict)

    def get_corpus(self, settings: TrialSettings) -> Corpus:
        """Return the corpus of `settings`, which is prepared if the workdir lacks it."""
        require_workdir(self.workdir)
        key = settings.data.model_dump(exclude={"train_hours"})
        return self._get_cached(
            key, lambda: prepare_corpus(settings.data, self.workdir / "runs" / "data")
        )

    def get_tokens(self, settings: TrialSettings) -> Tokenizer:
        """Return the tokenizer of `settings`, which is trained if the workdir lacks it."""
        corpus = self.get_corpus(settings)
        key = [str(corpus.directory), settings.tokens.model_dump(), settings.training.init_from]
        return self._get_cached(key, lambda: load_trial_tokens(corpus, settings))

    def resolve_point(self, point: SweepPoint) -> SweepPoint:
        """Return `point` with the settings that its corpus or its initial model decides."""
        settings = point.settings
        if settings.is_baseline:
            return point
        if settings.recipe == "auto":
            corpus = self.get_corpus(settings)
            defaults = (
                suggest_settings(corpus, settings) if "train" in corpus.info["splits"] else {}
            )
            layer = point.layer | {"recipe": "fixed"}
            settings = resolve_with_defaults(layer, defaults, settings.seed)
        if settings.training.init_from:
            kind = self.get_tokens(settings).kind
            if point.layer.get("tokens.kind", kind) != kind:
                raise InputError(
                    f"tokens.kind is {settings.tokens.kind}, but the model in training.init_from "
                    f"has {kind}. Use its setting."
                )
            tokens = settings.tokens.model_copy(update={"kind": kind})
            settings = settings.model_copy(update={"tokens": tokens})
        return replace(point, settings=settings)

    def get_trial(self, point: SweepPoint, tuning: dict[str, Any] | None = None) -> Trial:
        """Return the trial of `point`, or raise InputError if its corpus or budget rules it out.

        `tuning` holds the candidate values of a tuning trial.
        """
        settings = self.resolve_point(point).settings
        corpus = self.get_corpus(settings)
        _validate_corpus(corpus, settings)
        model = _SizedModel(settings.spec)
        tokens_hash = ""
        if settings.is_baseline:
            key: list[Any] = [str(corpus.directory), settings.family, settings.options]
            self._get_cached(key, lambda: validate_baseline(settings.baseline_options, corpus))
        else:
            tokens = self.get_tokens(settings)
            tokens_hash = self._get_cached(id(tokens), lambda: compute_hash(asdict(tokens)))
            key = [settings.spec.model_dump(), id(tokens), settings.budget.parameters]
            model = self._get_cached(key, lambda: _size_model(corpus, settings, tokens))
        if settings.family == "trigger" and not model.streaming:
            raise InputError("A trigger detector must stream, and this encoder does not.")
        return Trial(
            study=point.study,
            factors=point.factors,
            settings=settings,
            corpus=corpus,
            spec=model.spec,
            parameters=model.parameter_count,
            workdir=self.workdir,
            tuning=tuning,
            device_type=self.device_type,
            tokens_hash=tokens_hash,
            streaming=model.streaming,
        )

    def _get_cached(self, key: Any, compute_value: Callable[[], Value]) -> Value:
        if (key_hash := compute_hash(key)) not in self._cache:
            self._cache[key_hash] = compute_value()
        return self._cache[key_hash]


def _size_model(corpus: Corpus, settings: TrialSettings, tokens: Tokenizer) -> _SizedModel:
    parameters = settings.budget.parameters
    if settings.training.init_from:
        validate_plugins(settings.spec, tokens, None)
        require_encodable_text(tokens, corpus.get_split("train")["text"].tolist())
        spec = size_like_model(settings.spec, load_initial_model(settings), parameters)
    else:
        validate_plugins(settings.spec, tokens, parameters)
        spec = size_model(settings.spec, tokens, parameters)
    model = build_probe_model(spec, tokens)
    return _SizedModel(spec, model.count_parameters(), model.streaming)


def _validate_corpus(corpus: Corpus, settings: TrialSettings) -> None:
    settings.evaluation.validate_for_corpus(corpus)
    splits = corpus.info["splits"]
    train_hours = settings.data.train_hours
    if train_hours and "train" in splits:
        available_hours = compute_hours(corpus.get_split("train"))
        if train_hours > TRAIN_HOURS_TOLERANCE * available_hours:
            raise InputError(
                f"data.train_hours is {train_hours:g}, but {settings.data.label} has only "
                f"{available_hours:.2f} hours of training audio."
            )
    if not settings.is_baseline and (word := settings.trigger_word):
        for split in splits:
            if not any(word in split_units(text) for text in corpus.get_split(split)["text"]):
                raise InputError(
                    f"evaluation.trigger_word '{word}' is not a word of the {split} split."
                )
