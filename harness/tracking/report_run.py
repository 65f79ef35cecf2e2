"""Log a report's files as a run, and its summary as the experiment's description."""

from pathlib import Path
from urllib.parse import quote

from harness.report.caveats import list_disclosures
from harness.report.comparison import Comparison
from harness.report.names import format_count
from harness.report.summary import build_summary, format_error_rate
from harness.results import RESULTS_FILE, ExperimentResults
from harness.storage import compute_file_hash, compute_hash
from harness.tracking.descriptions import (
    NOTE_TAG,
    build_run_route,
    escape_markdown,
    merge_description,
)
from harness.tracking.results_view import REPORTS_PATH, build_results_route
from harness.tracking.run_index import RunIndex
from harness.tracking.summary_runs import SummaryRow, log_summary_row

PAGE_FILE = "index.html"
# Neither a user's own files nor audio clips are uploaded.
REPORT_PATTERNS = (
    PAGE_FILE,
    RESULTS_FILE,
    "figures/*.png",
    "figures/*.pdf",
    "tables/*.tex",
    "tables/*.csv",
)
MAX_EXPERIMENT_TAG_LENGTH = 5000
MAX_LISTED_SYSTEMS = 12
MAX_SUMMARY_LENGTH = 1600


def log_report_run(
    index: RunIndex,
    results: ExperimentResults,
    comparisons: list[Comparison],
    report_directory: Path,
    summary_version: str,
    start_time_ms: int,
) -> None:
    """Bring the report's run and the description up to date.

    The run is replaced when its files or `summary_version` change, so that it stays the first row.
    """
    files = [path for pattern in REPORT_PATTERNS for path in sorted(report_directory.glob(pattern))]
    files = [path for path in files if path.resolve().is_relative_to(report_directory.resolve())]
    version = compute_hash(summary_version, [compute_file_hash(path) for path in files])[:16]
    name = f"Report and figures: {report_directory.name}"
    run = index.ensure_run(f"report:{report_directory.name}", version, name, start_time_ms)
    title = format_count(sum(not trial.is_tuning for trial in results.entries), "trial")
    links = _build_report_links(index, run.info.run_id, report_directory.name, files)
    description = _describe_report(" · ".join([title, *links]), comparisons)
    artifacts = {path.relative_to(report_directory): path for path in files}
    row = SummaryRow(name, description, {"kind": "report"}, results.entries[0], artifacts=artifacts)
    log_summary_row(index, run, row)
    current = index.client.get_experiment(index.experiment_id).tags.get(NOTE_TAG, "")
    if (merged := merge_description(description, current, MAX_EXPERIMENT_TAG_LENGTH)) != current:
        index.client.set_experiment_tag(index.experiment_id, NOTE_TAG, merged)


def _build_report_links(
    index: RunIndex, run_id: str, report_name: str, files: list[Path]
) -> list[str]:
    routes = {}
    if any(path.name == PAGE_FILE for path in files):
        routes["Report"] = build_run_route(index.experiment_id, run_id, PAGE_FILE)
        if not index.is_shared:
            routes["Full page"] = f"{REPORTS_PATH}/{quote(report_name)}/{PAGE_FILE}"
    if figures := [path.name for path in files if path.suffix == ".png"]:
        figure = next((name for name in figures if "delay" in name), figures[0])
        routes["Figures"] = build_run_route(index.experiment_id, run_id, f"figures/{quote(figure)}")
    routes["Results table"] = build_results_route(index.experiment_id)
    return [f"[{text}]({route})" for text, route in routes.items()]


def _describe_report(heading: str, comparisons: list[Comparison]) -> str:
    """MLflow shows the first line above the runs table, so it holds `heading` and the answer."""
    if not comparisons:
        return heading
    comparison = comparisons[0]
    lead, *details = build_summary(comparison)
    paragraphs = [escape_markdown(text) for text in [*list_disclosures(comparison), *details]]
    while sum(map(len, paragraphs)) > MAX_SUMMARY_LENGTH:
        paragraphs.pop()
    systems = [s for s in comparison.contenders + comparison.baselines if s.scored_runs]
    items = [
        f"- **{escape_markdown(system.label)}**: {format_error_rate(system, comparison)}"
        + (f", median delay {system.delay_ms:,.0f} ms" if system.delay_ms is not None else "")
        + (f" ({system.flag})" if system.flag else "")
        for system in systems[:MAX_LISTED_SYSTEMS]
    ]
    return "\n\n".join([f"{heading} · {escape_markdown(lead)}", "\n".join(items), *paragraphs])
