"""Trial results with known error rates: 100 utterances of 10 words, by 10 speakers."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd

from harness.metrics.edits import compute_error_rates, count_edits
from harness.report.comparison import BASELINE_SOURCE_FIELDS, build_comparisons
from harness.report.document import Table
from harness.report.outline import build_outline
from harness.results import ExperimentResults, TrialResult

WORDS = tuple("one two three four five six seven eight nine ten".split())
DEFAULT_SETTINGS = {
    "budget": {"parameters": 1000, "epochs": 30},
    "augment": {"splice": 0.0},
    "data": {"train_hours": None},
    "decode": {"lm": "none", "beam": 4},
    "encoder": {"dropout": 0.0},
    "tokens": {"kind": "subword"},
    "training": {"learning_rate": 0.01},
}


@cache
def create_utterances(rate, seed, corpus, words):
    """Return a table in which `rate` percent of the words are substituted."""
    rng = np.random.default_rng([seed, int(10 * rate)])
    is_wrong = rng.permutation(1000).reshape(100, 10) < round(10 * rate)
    hypotheses = [" ".join(np.where(row, words[0] + "x", words)) for row in is_wrong]
    return count_edits([" ".join(words)] * 100, hypotheses).assign(
        test_set="test",
        id=[f"u{index}" for index in range(100)],
        speaker=[f"{corpus}{index % 10}" for index in range(100)],
        reference=" ".join(words),
        hypothesis=hypotheses,
        seconds=np.linspace(1, 5, 100),
        blame=np.where(is_wrong.any(1), "model", ""),
    )


def create_curve(dev_errors, losses=None, epochs=30):
    """Return a learning curve with a dev evaluation every 100 steps."""
    losses = losses or [1.0] * len(dev_errors)
    return [
        {"steps": 100 * count, "epochs": epochs * count / len(losses), "loss": loss}
        | {"audio_hours": count, "seconds": count, "dev_wer": error}
        for count, (error, loss) in enumerate(zip(dev_errors, losses, strict=True), start=1)
    ]


def create_trial(
    family,
    rate,
    *,
    seed=0,
    study="families",
    factors=None,
    settings=None,
    conditions=None,
    curve=None,
    corpus="digits",
    notes=(),
    words=WORDS,
    **columns,
):
    """Return a trial with a WER of `rate`, and of `conditions[name]` under each other condition.

    `settings` has dotted field names, and `columns` override the result columns.
    """
    name = f"{family}-{seed}-{factors}-{settings}-{rate}"
    trial_settings = deepcopy(DEFAULT_SETTINGS)
    for field, value in ((factors or {}) | (settings or {})).items():
        section, _, key = field.rpartition(".")
        trial_settings.setdefault(section, {})[key] = value
    common_columns = {
        "corpus": corpus,
        "test_set": "test",
        "family": family,
        "seed": seed,
        "status": "ok",
        "baseline": False,
        "aids": "",
        "word_time_aids": False,
        "pretrained_parameters": 0,
        "init_from": None,
        "streaming": family not in ("las", "hybrid"),
        "dev_wer": rate,
        "delay_p50_ms": 100.0,
    }
    tables = {
        condition: create_utterances(condition_rate, seed, corpus, tuple(words))
        for condition, condition_rate in ({"clean": rate} | (conditions or {})).items()
    }
    rows = [
        common_columns | compute_error_rates(table) | {"condition": condition} | columns
        for condition, table in tables.items()
    ]
    details = {
        "settings": trial_settings,
        "tuning_trials": 1,
        "scored": "words",
        "environment": {},
        "corpus": {
            "name": corpus,
            "synthetic": True,
            "lead_metric": "wer",
            "notes": list(notes),
            "word_times": "corpus",
            "normalizer": {"name": "basic"},
            "directory": None,
            "fingerprint": "0" * 64,
            "revision": None,
            "credit": "",
            "test_keys": {"test": corpus},
        },
    }
    utterances = pd.concat(
        [table.assign(trial=name, condition=condition) for condition, table in tables.items()],
        ignore_index=True,
    )
    curve = create_curve([3 * rate, rate, rate]) if curve is None else curve
    return TrialResult(study, name, factors or {}, details, curve, rows, utterances)


def create_baseline(family, source, rate, **options):
    """Return a trial with no training. An imported one also has no dev error and no delay."""
    defaults = {"study": "baselines", "baseline": True, "streaming": False, "delay_p50_ms": 3000.0}
    if family == "imported":
        defaults |= {"dev_wer": None, "delay_p50_ms": None}
    factors = {BASELINE_SOURCE_FIELDS[family]: source}
    trial = create_trial(family, rate, factors=factors, curve=[], **defaults | options)
    trial.details["settings"] = {family: trial.details["settings"][family]}
    trial.utterances["blame"] = ""
    return trial


def create_results(*trials):
    return ExperimentResults("experiment", list(trials))


def build_headline(*trials):
    return build_comparisons(create_results(*trials))[0]


def find_table(name, *trials):
    sections = build_outline(create_results(*trials))
    tables = (block for section in sections for block in section.blocks if isinstance(block, Table))
    return next(table for table in tables if table.name == name)
