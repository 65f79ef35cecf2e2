"""The `data` command."""

import json
from pathlib import Path

from harness.cli.parameters import AsJson, Experiment, Overrides, Workdir


def describe_data(
    experiment: Experiment,
    overrides: Overrides = None,
    as_json: AsJson = False,
    workdir: Workdir = Path(),
) -> None:
    """Prepare the corpus and summarize it."""
    from harness.api.corpora import summarize_corpora
    from harness.cli.corpus_display import show_corpus
    from harness.experiment.config.loader import load_experiment

    for summary in summarize_corpora(load_experiment(experiment, overrides or ()), workdir):
        if as_json:
            print(json.dumps(summary))
        else:
            show_corpus(summary)
