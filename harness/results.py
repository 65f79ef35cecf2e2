"""Typed results, and the tables of a report directory.

The tables are sufficient to render a report again, or to fill an empty MLflow store.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict

import pandas as pd

from harness.errors import InputError
from harness.storage import read_versioned_json, write_atomically, write_json, write_text

RESULTS_FILE = "results.csv"
UTTERANCES_FILE = "utterances.parquet"
CURVES_FILE = "curves.csv"
TRIALS_FILE = "trials.json"
CLEAN_CONDITION = "clean"
LEADING_COLUMNS = ["study", "trial", "corpus", "test_set", "condition", "family", "seed"]
RESULT_COLUMNS = """status baseline streaming aids word_time_aids parameters pretrained_parameters
    init_from train_audio_hours train_seconds chosen_step resumes dev_wer wer wer_low wer_high cer
    reference_words oov_rate delay_p50_ms delay_p90_ms rtf model error""".split()
CURVE_COLUMNS = """trial steps epochs audio_hours seconds loss dev_wer dev_cer time learning_rate
    gradient_norm""".split()
UTTERANCE_COLUMNS = ["trial", "test_set", "condition", "id", "speaker", "reference", "hypothesis"]
# A spreadsheet evaluates a cell that starts like a formula, unless an apostrophe precedes it.
_FORMULA_START = re.compile(r"^(?='*[=+\-@\t\r])")

# The keys of CURVE_COLUMNS except `trial`, and `loss/<term>` for each term of the loss.
CurvePoint = dict[str, float]


class ResultRow(TypedDict, total=False):
    """The result of one trial on one test set under one condition. Rates are percentages.

    A failed trial has the first group of keys and `error`. A baseline has no training keys and no
    `model`, and an imported one may lack the dev rates, `rtf` and the delays.
    """

    corpus: str
    test_set: str
    condition: str
    family: str
    seed: int
    status: Literal["ok", "not_converged", "failed"]
    baseline: bool
    streaming: bool
    aids: str
    word_time_aids: bool
    parameters: int | None
    pretrained_parameters: int | None
    init_from: str | None

    error: str

    model: str
    tokens: int
    look_ahead_ms: int | None
    train_audio_hours: float
    train_seconds: float
    train_epochs: float
    train_steps: int
    train_unalignable: int
    chosen_step: int | None
    resumes: int
    dev_check_seconds: float
    feature_seconds: float  # shared by all trials with the same features, outside the budget

    decoding_seconds: float
    lm_weight: float
    lm_bonus: float
    dev_wer: float
    dev_cer: float
    wer: float
    wer_low: float
    wer_high: float
    cer: float
    cer_low: float
    cer_high: float
    bleu: float
    substitutions: int
    deletions: int
    insertions: int
    reference_words: int
    oov_rate: float | None
    unseen_words: float | None  # equals oov_rate; in format version 1, unspellable_words
    unspellable_words: float  # reference words that the model's tokens cannot encode
    empty_outputs: int
    cap_hits: int
    test_unalignable: int
    search_errors: int
    diagnosed_utterances: int
    missing_hypotheses: int
    first_pass_wer: float
    exact_scores: bool

    rtf: float | None
    delay_p50_ms: float | None
    delay_p90_ms: float | None
    delay_with_compute_p50_ms: float | None
    delay_with_compute_p90_ms: float | None
    first_pass_delay_p50_ms: float | None
    first_pass_delay_p90_ms: float | None
    first_word_delay_ms: float | None
    last_word_delay_ms: float | None
    words_matched: float | None
    instability: float | None


class CorpusDetails(TypedDict):
    """The corpus of a trial. `directory` is its cache directory, relative to the workdir."""

    name: str
    fingerprint: str
    revision: str | None
    credit: str
    synthetic: bool
    lead_metric: str
    notes: list[str]
    normalizer: dict[str, Any]
    word_times: str
    test_keys: dict[str, str]
    directory: str | None


class TriggerDetails(TypedDict):
    """The keyword of a trial, and its detection curve on each test set."""

    word: str
    curves: dict[str, list[dict[str, Any]]]


class TrialDetails(TypedDict):
    """How a trial was produced. `settings` is an experiment file that repeats it."""

    settings: dict[str, Any]
    encoder: dict[str, Any]  # the sizes that the parameter budget decided; empty for a baseline
    tuning_trials: int
    corpus: CorpusDetails
    scored: str  # "words", "phones" or "detections"
    started: float | None
    environment: dict[str, Any]
    tuning: NotRequired[dict[str, Any]]
    trigger: NotRequired[TriggerDetails]


class DecodingResult(TypedDict):
    """The content of a trial's result.json."""

    dev: dict[str, Any] | None  # error rates; None if a baseline has no dev hypotheses
    chosen: dict[str, Any]  # decoding options that were selected on dev
    tests: list[dict[str, Any]]  # result columns, with `test_set` and `condition`
    trigger: dict[str, list[dict[str, Any]]]
    seconds: float
    environment: NotRequired[dict[str, Any]]


@dataclass
class TrialResult:
    """One trial within one study. `results` has a row for each test set and condition."""

    study: str
    trial: str
    factors: dict[str, Any]
    details: TrialDetails
    curve: list[CurvePoint] = field(default_factory=list)
    results: list[ResultRow] = field(default_factory=list)
    utterances: pd.DataFrame | None = None

    @property
    def is_tuning(self) -> bool:
        return "tuning" in self.details

    @property
    def has_failed(self) -> bool:
        return any(row["status"] == "failed" for row in self.results)


@dataclass
class ExperimentResults:
    """All trials of one report. `experiment` names the report and its MLflow experiment."""

    experiment: str
    entries: list[TrialResult]

    def build_results_table(self) -> pd.DataFrame:
        """Return a row for each study, trial, test set and condition, without tuning trials."""
        entries = [entry for entry in self.entries if not entry.is_tuning]
        factor_columns = {
            name: get_factor_column(name) for entry in entries for name in entry.factors
        }
        rows = [
            {"study": entry.study, "trial": entry.trial, **result}
            | {factor_columns[name]: value for name, value in entry.factors.items()}
            for entry in entries
            for result in entry.results
        ]
        columns = _list_columns([*LEADING_COLUMNS, *factor_columns.values(), *RESULT_COLUMNS], rows)
        table = pd.DataFrame(rows, columns=columns, dtype=object)
        # The object dtype keeps a factor's integers from becoming floats beside missing values.
        return table.apply(
            lambda column: (
                column if column.name in factor_columns.values() else column.infer_objects()
            )
        )

    def build_curves_table(self) -> pd.DataFrame:
        """Return a row for each dev evaluation of each trial."""
        curves = {entry.trial: entry.curve for entry in self.entries}
        rows = [{"trial": trial, **point} for trial, curve in curves.items() for point in curve]
        return pd.DataFrame(rows, columns=_list_columns(CURVE_COLUMNS, rows))

    def build_utterances_table(self) -> pd.DataFrame:
        """Return a row for each trial, condition and test utterance."""
        tables = {
            entry.trial: entry.utterances for entry in self.entries if entry.utterances is not None
        }
        if not tables:
            return pd.DataFrame(columns=UTTERANCE_COLUMNS)
        return pd.concat(tables.values(), ignore_index=True)

    def save(self, directory: Path) -> None:
        """Write the tables. `load` reads only the Parquet file and trials.json, which is last."""
        with write_atomically(directory / UTTERANCES_FILE) as temporary_path:
            self.build_utterances_table().to_parquet(temporary_path, compression="zstd")
        curves = self.build_curves_table()
        curves["time"] = curves["time"].map("{:.3f}".format, na_action="ignore")
        write_text(directory / CURVES_FILE, curves.to_csv(index=False, float_format="%.6g"))
        results = self.build_results_table().replace(_FORMULA_START, "'")
        write_text(directory / RESULTS_FILE, results.to_csv(index=False))
        entries = [
            {name: value for name, value in vars(entry).items() if name != "utterances"}
            for entry in self.entries
        ]
        write_json(directory / TRIALS_FILE, {"experiment": self.experiment, "entries": entries})

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read a report directory of any released format version."""
        if not (directory / TRIALS_FILE).is_file():
            raise InputError(
                f"{directory} is not a report directory: it has no {TRIALS_FILE}. Expected a "
                "directory such as reports/quickstart."
            )
        content, version = read_versioned_json(directory / TRIALS_FILE)
        try:
            utterances = pd.read_parquet(directory / UTTERANCES_FILE)
        except (OSError, ValueError):
            raise InputError(
                f"{directory / UTTERANCES_FILE} is missing or damaged. Run the experiment "
                "again to restore it."
            ) from None
        if version == 1:
            utterances = utterances.assign(condition=CLEAN_CONDITION)
            for entry in content["entries"]:
                _migrate_v1_entry(entry)
        tables = dict(list(utterances.groupby("trial")))
        entries = [
            TrialResult(**entry, utterances=tables.get(entry["trial"]))
            for entry in content["entries"]
        ]
        return cls(content["experiment"], entries)


def get_factor_column(factor: str) -> str:
    """Return the results.csv column of `factor`, prefixed if a result column has that name."""
    return f"factor.{factor}" if factor in ResultRow.__annotations__ else factor


def read_decoding_result(path: Path) -> DecodingResult:
    """Read a trial's result.json of any released format version."""
    content: Any
    content, version = read_versioned_json(path)
    if version == 1:
        content["tests"] = [
            {"test_set": name, "condition": CLEAN_CONDITION, **metrics}
            for name, metrics in content["tests"].items()
        ]
    return content


def find_report_directories(workdir: Path) -> list[Path]:
    """Return the report directories in `workdir`, sorted by name."""
    return sorted(path.parent for path in (workdir / "reports").glob(f"*/{TRIALS_FILE}"))


def find_workdir(report_directory: Path) -> Path:
    """Return the workdir of an absolute `report_directory`, or else the current directory."""
    parents = [parent.parent for parent in report_directory.parents if parent.name == "reports"]
    return parents[0] if parents else Path.cwd()


def _list_columns(leading_columns: list[str], rows: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys([*leading_columns, *(name for row in rows for name in row)]))


def _migrate_v1_entry(entry: dict[str, Any]) -> None:
    """Add the keys of format version 2, in place."""
    corpus = entry["details"]["corpus"]
    data = entry["details"]["settings"]["data"]
    corpus["directory"] = None
    corpus["normalizer"] = {"name": "v1", "language": None} | {
        name: data[name] for name in ("keep_case", "keep_punctuation")
    }
    # Version 1 kept the last checkpoint that had the lowest dev error.
    metric = f"dev_{corpus['lead_metric']}"
    chosen: CurvePoint = min(reversed(entry["curve"]), key=lambda point: point[metric], default={})
    for row in entry["results"]:
        row |= {
            "condition": CLEAN_CONDITION,
            "baseline": False,
            "word_time_aids": "word times" in row["aids"],
            "pretrained_parameters": 0,
            "init_from": None,
            "oov_rate": None,
            "unspellable_words": row.get("unseen_words"),
            "chosen_step": None if row["status"] == "failed" else chosen.get("steps"),
        }
