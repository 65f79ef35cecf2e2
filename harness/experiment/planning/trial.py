"""A trial, its cache keys and its directories."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.data.corpus import Corpus
from harness.experiment.config.loader import PATH_FIELDS, SettingsLayer
from harness.experiment.config.schema import TrialSettings
from harness.experiment.planning.corpus_artifacts import ARTIFACT_REVISIONS
from harness.experiment.planning.plugins import compute_code_hash
from harness.experiment.trial_files import RESULT_FILE, TRAINING_FILE, is_complete
from harness.families import get_section_name
from harness.recognizer.spec import ModelSpec
from harness.storage import compute_file_hash, compute_hash

# Increment these when a code change gives other weights, or other results, for equal settings.
MODEL_REVISION = 5
DECODING_REVISION = 3
UNKEYED_FIELDS = (
    "aids",  # the options that it sets are keyed
    "recipe",  # likewise
    "encoder.pretrained",  # keyed by its fingerprint
    "training.checkpoint_seconds",
    "training.workers",
    "training.threads",  # keyed under a budget in seconds
    "evaluation.max_dev_cer",
    "pretrained.batch_size",
)


@dataclass(frozen=True)
class Trial:
    """One decoding of one trained model, or one baseline.

    Attributes:
        study: The name of its study.
        factors: The label of each factor of that study.
        settings: All its settings.
        corpus: The prepared corpus.
        spec: The model, with the sizes that the parameter budget decided. Unsized for a baseline.
        parameters: The parameter count of `spec`, or 0 for a baseline.
        workdir: The directory that contains runs/.
        tuning: The candidate values of a tuning trial, which is decoded on dev alone.
        device_type: "cpu" or "cuda".
        tokens_hash: A hash of the tokenizer, which a lexicon can change for equal settings.
        streaming: Whether the model of `spec` streams. A baseline's decoding reports its own.
    """

    study: str
    factors: dict[str, Any]
    settings: TrialSettings
    corpus: Corpus
    spec: ModelSpec
    parameters: int
    workdir: Path
    tuning: dict[str, Any] | None = None
    device_type: str = "cpu"
    tokens_hash: str = ""
    streaming: bool = False

    @property
    def test_sets(self) -> list[str]:
        return [] if self.tuning is not None else self.corpus.test_sets

    @cached_property
    def training_directory(self) -> Path:
        name = f"{get_section_name(self.settings.family)}-{self._training_key[:10]}"
        return self.workdir / "runs" / "trials" / name

    @cached_property
    def directory(self) -> Path:
        return self.training_directory / self._compute_decoding_key()[:6]

    @property
    def name(self) -> str:
        return f"{self.training_directory.name}-{self.directory.name}"

    @property
    def is_trained(self) -> bool:
        return self.settings.is_baseline or is_complete(self.training_directory, TRAINING_FILE)

    @property
    def is_done(self) -> bool:
        return is_complete(self.directory, RESULT_FILE) and self.is_trained

    @property
    def title(self) -> str:
        labels = [
            _format_factor(name, value) for name, value in self.factors.items() if value is not None
        ]
        title = f"{self.study}: {' '.join([self.settings.family, *labels])}"
        if self.settings.is_baseline:
            return title
        return f"{title}, {'tuning' if self.tuning is not None else f'seed {self.settings.seed}'}"

    @cached_property
    def _keyed_settings(self) -> SettingsLayer:
        """The effective settings, with each local path replaced by a hash of its content."""
        return {
            field: compute_file_hash(Path(value)) if _is_local_path(field, value) else value
            for field, value in self.settings.get_effective_settings().items()
            # Omitting None keeps old keys valid when an optional field is added.
            if value is not None and field not in UNKEYED_FIELDS
            if field == "data.train_hours" or not field.startswith("data.")  # keyed by content
        }

    @cached_property
    def _training_key(self) -> str:
        settings = self.settings
        info = self.corpus.info
        splits = [name for name in ("train", "dev") if name in info["splits"]]
        data = [self.corpus.compute_split_key(*splits), info["normalizer"]]
        decoding_prefixes = ["decode.", "evaluation."]
        code: list[Any] = []
        if not settings.is_baseline:
            section = get_section_name(settings.family)
            decoding_prefixes += [f"{section}.{name}" for name in settings.family_options.DECODING]
            decoding_prefixes += ["encoder.chunk_ms"] if settings.encoder.random_chunks_ms else []
            data += [info["lead_metric"], self.tokens_hash]
            data += [self.spec.pretrained and self.spec.pretrained.fingerprint]
            code = [MODEL_REVISION, compute_code_hash(self.spec), self.parameters]
            code += [ARTIFACT_REVISIONS[name] for name in ("features", "word_times")]
            if settings.budget.seconds:  # speed decides the number of steps
                code += [settings.training.threads, self.device_type]
        training_settings = {
            field: value
            for field, value in self._keyed_settings.items()
            if not field.startswith(tuple(decoding_prefixes))
        }
        return compute_hash(training_settings, data, code)

    def _compute_decoding_key(self) -> str:
        test_rows = self.corpus.index[self.corpus.index["split"].isin(self.test_sets)]
        group_columns = self.settings.evaluation.find_group_columns(self.corpus).values()
        groups = [test_rows[column].astype(str).tolist() for column in group_columns]
        uses_lm = self._keyed_settings.get("decode.lm", "none") != "none"
        return compute_hash(
            self._training_key,
            self._keyed_settings,
            self.corpus.compute_split_key(*self.test_sets),
            groups,
            self.device_type,  # the real-time factor depends on it
            [
                DECODING_REVISION,
                ARTIFACT_REVISIONS["word_times"],
                uses_lm and ARTIFACT_REVISIONS["lm"],
            ],
        )


@dataclass
class Job:
    """The trials that share one training directory: one model to train, and its decodings."""

    trials: list[Trial]

    @property
    def directory(self) -> Path:
        return self.trials[0].training_directory


def find_missing_jobs(trials: list[Trial]) -> list[Job]:
    """Group the `trials` that are not done into jobs, without duplicates."""
    jobs: dict[Path, dict[Path, Trial]] = {}
    for trial in trials:
        if not trial.is_done:
            jobs.setdefault(trial.training_directory, {}).setdefault(trial.directory, trial)
    return [Job(list(decodings.values())) for decodings in jobs.values()]


def _is_local_path(field: str, value: Any) -> bool:
    return field in PATH_FIELDS and Path(value).is_absolute()


def _format_factor(name: str, value: Any) -> str:
    if not isinstance(value, str):
        return f"{name.rpartition('.')[2]}={value}".lower()
    return Path(value).name if _is_local_path(name, value) else value
