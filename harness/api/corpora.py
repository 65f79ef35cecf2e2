"""An experiment's corpora, and what to check in them before training."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.data.corpus import Corpus
from harness.data.features import FRAME_MS, count_frames
from harness.data.tokens import Tokenizer, TokenOptions
from harness.experiment.config.loader import Experiment
from harness.experiment.config.schema import TrialSettings
from harness.experiment.config.sweep import expand_sweep
from harness.experiment.planning.planner import Planner
from harness.families.ctc import count_required_frames

DOWNSAMPLING_FACTORS = (1, 2, 3, 4, 6, 8, 12, 16)
INTERNAL_INFO_KEYS = ("split_keys", "metadata_key", "file_sizes")


def load_corpora(experiment: Experiment, planner: Planner) -> dict[Corpus, TrialSettings]:
    """Prepare each corpus of `experiment`, and return it with the settings of its first trial."""
    corpora: dict[Corpus, TrialSettings] = {}
    for point in expand_sweep(experiment):
        settings = planner.resolve_point(point).settings
        corpora.setdefault(planner.get_corpus(settings), settings)
    return corpora


def summarize_corpora(experiment: Experiment, workdir: Path) -> list[dict[str, Any]]:
    """Return what `harness data --json` prints for each corpus of `experiment`."""
    planner = Planner(workdir)
    summaries = []
    for corpus, settings in load_corpora(experiment, planner).items():
        info = {key: value for key, value in corpus.info.items() if key not in INTERNAL_INFO_KEYS}
        summary = {"name": settings.data.label, **info, "columns": corpus.metadata_columns}
        if "train" in summary["splits"]:
            tokenizer = planner.get_tokens(settings)
            summary["tokens"] = _summarize_tokens(corpus, tokenizer)
            summary["infeasible"] = _compute_infeasible_rates(
                corpus.get_split("train"), tokenizer, settings.features.tail_ms // FRAME_MS
            )
        summaries.append(summary)
    return summaries


def _summarize_tokens(corpus: Corpus, tokenizer: Tokenizer) -> dict[str, Any]:
    split_texts = {name: corpus.get_split(name)["text"] for name in corpus.info["splits"]}
    word_tokenizer = Tokenizer.train(TokenOptions(kind="word"), split_texts.pop("train"))
    return {
        "kind": tokenizer.kind,
        "count": len(tokenizer),
        "unspellable_words": {
            name: tokenizer.compute_unencodable_rate(texts) for name, texts in split_texts.items()
        },
        "unseen_words": {
            name: word_tokenizer.compute_unencodable_rate(texts)
            for name, texts in split_texts.items()
        },
    }


def _compute_infeasible_rates(
    rows: pd.DataFrame, tokenizer: Tokenizer, tail_frame_count: int
) -> dict[str, dict[str, float]]:
    """Return the percentage of `rows` with too few frames, by downsampling factor and family."""
    labels = [tokenizer.encode(text) for text in rows["text"]]
    frame_counts = count_frames(rows["samples"].to_numpy()) + tail_frame_count
    required_counts = {
        "ctc": list(map(count_required_frames, labels)),
        "rna": list(map(len, labels)),
    }
    return {
        str(factor): {
            family: 100 * float(np.mean(np.ceil(frame_counts / factor) < counts))
            for family, counts in required_counts.items()
        }
        for factor in DOWNSAMPLING_FACTORS
    }
