"""Copy a run's report into reports/: python tools/publish_report.py REPORT_DIRECTORY NAME

The copy has no audio, history or owner file, so later runs never write to it. To keep the
repository small, it also omits the per-word times, except for the utterance whose alignment is
drawn. No number in a report depends on them: the delay statistics are in trials.json.
"""

import argparse
from pathlib import Path

import pandas as pd

from harness.experiment.report_directory import OWNER_FILE
from harness.report.audio import NO_AUDIO_MARKER
from harness.report.render import render_report
from harness.results import UTTERANCES_FILE, ExperimentResults

REPORTS_DIRECTORY = Path(__file__).parents[1] / "reports"
WORD_TIME_COLUMNS = ["reference_ends_s", "emitted_s", "delays_ms"]
COMPRESSION_LEVEL = 19


def compact_utterances(path: Path) -> None:
    """Rewrite the Parquet file without word times, and with an utterance's hypotheses adjacent."""
    table = pd.read_parquet(path)
    has_picture = table["picture"].notna() if "picture" in table else False
    for column in table.columns.intersection(WORD_TIME_COLUMNS):
        table[column] = table[column].where(pd.Series(has_picture, table.index), None)
    table = table.sort_values(["test_set", "id"], kind="stable")
    table.to_parquet(path, index=False, compression="zstd", compression_level=COMPRESSION_LEVEL)


def publish_report(source: Path, destination: Path) -> None:
    if (destination / OWNER_FILE).exists():
        raise SystemExit(f"{destination} is a run's own report. Run with another --workdir.")
    results = ExperimentResults.load(source)
    results.experiment = destination.name
    results.save(destination)
    compact_utterances(destination / UTTERANCES_FILE)
    (destination / NO_AUDIO_MARKER).touch()
    render_report(ExperimentResults.load(destination), destination)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report_directory", type=Path)
    parser.add_argument("name", help="The shipped experiment that the report is of.")
    arguments = parser.parse_args()
    publish_report(arguments.report_directory, REPORTS_DIRECTORY / arguments.name)
