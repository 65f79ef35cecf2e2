"""Print the tables of docs/findings.md from the published reports: python tools/findings.py"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.metrics.error_analysis import ErrorAnalysis
from harness.metrics.uncertainty import ErrorCounts, compute_paired_difference
from harness.report.comparison import build_comparisons
from harness.report.names import format_interval, format_number, get_family_name
from harness.report.systems import System
from harness.results import ExperimentResults

REPORTS_DIRECTORY = Path(__file__).parents[1] / "reports"
DIFFERENCE_HEADER = (
    "| First against second | First | Second | Difference | 95% interval |\n|---|--:|--:|--:|--:|"
)
Rows = Iterator[str]


class PublishedReport:
    """The systems of one report in reports/, by study."""

    def __init__(self, name: str) -> None:
        comparisons = build_comparisons(ExperimentResults.load(REPORTS_DIRECTORY / name))
        self.families = [system.family for system in comparisons[0].contenders]
        self._systems = {comparison.study: comparison.systems for comparison in comparisons}

    def find_system(self, study: str, family: str, **levels: Any) -> System:
        """Return dev's choice among the systems with `levels`, keyed by a factor's last part."""
        matching_systems = [
            system
            for system in self._systems[study]
            if system.family == family
            and all(
                levels.get(factor.rpartition(".")[2], level) == level
                for factor, level in system.factors.items()
            )
        ]
        return min(matching_systems, key=System.get_dev_sort_key)

    def count_errors(self, study: str, family: str, **levels: Any) -> ErrorCounts:
        """Count over all seeds, since a failure to converge is part of what a claim is about."""
        runs = self.find_system(study, family, **levels).runs
        return ErrorCounts.group_by_speaker([run.utterances for run in runs], "wer")


def subtract_errors(first: ErrorCounts, second: ErrorCounts) -> ErrorCounts:
    return ErrorCounts(first.counts - second.counts, first.lengths)


def format_difference_row(title: str, first: ErrorCounts, second: ErrorCounts) -> str:
    difference = compute_paired_difference(first, second)
    cells = [format_number(value, 1) for value in (first.rate, second.rate, difference.points)]
    return f"| {title} | {' | '.join(cells)} | {format_interval(difference.low, difference.high)} |"


def compare_language_models(report: PublishedReport) -> Rows:
    gains = {}
    for family in ("ctc", "rna", "rnnt", "las", "hybrid"):
        fused_systems = [
            report.find_system("language_model", family, beam=8, lm=lm)
            for lm in ("ngram", "neural")
        ]
        best_lm = min(fused_systems, key=System.get_dev_sort_key).factors["decode.lm"]
        without_lm = report.count_errors("language_model", family, beam=8, lm="none")
        with_lm = report.count_errors("language_model", family, beam=8, lm=best_lm)
        gains[family] = subtract_errors(without_lm, with_lm)
        title = f"{get_family_name(family)}: no LM against {best_lm}"
        yield format_difference_row(title, without_lm, with_lm)
    for family in ("las", "hybrid"):
        title = f"CTC's gain against that of {get_family_name(family)}"
        yield format_difference_row(title, gains["ctc"], gains[family])


def compare_repeats(report: PublishedReport) -> Rows:
    def count_repeats(family: str, kind: str) -> ErrorCounts:
        tables = []
        for run in report.find_system("language_model", family, beam=8, lm="none").runs:
            table = run.utterances
            counts = [
                getattr(ErrorAnalysis.from_utterances(table.loc[[index]]), kind)
                for index in table.index
            ]
            tables.append(table.assign(insertions=counts, substitutions=0, deletions=0))
        return ErrorCounts.group_by_speaker(tables, "wer")

    for unit in ("words", "letters"):
        ctc_repeats = count_repeats("ctc", f"repeated_{unit}")
        for family in ("rna", "rnnt"):
            title = f"Repeated {unit}: CTC against {get_family_name(family)}"
            repeats = count_repeats(family, f"repeated_{unit}")
            yield format_difference_row(title, ctc_repeats, repeats)


def compare_windows(report: PublishedReport) -> Rows:
    costs = {}
    for attention in ("none", "dot", "lstm"):
        long_window, short_window = (
            report.count_errors("window", "neural_transducer", attention=attention, window_ms=ms)
            for ms in (640, 160)
        )
        costs[attention] = subtract_errors(long_window, short_window)
        title = f"Attention `{attention}`: 640 ms against 160 ms"
        yield format_difference_row(title, long_window, short_window)
    for attention in ("dot", "lstm"):
        title = f"That cost with `none` against `{attention}`"
        yield format_difference_row(title, costs["none"], costs[attention])


def compare_monotonic_attention(report: PublishedReport) -> Rows:
    mocha, las = (report.count_errors("families", family) for family in ("mocha", "las"))
    yield format_difference_row("MoChA against LAS, in `families`", mocha, las)
    mocha, las = (report.count_errors("aids", family, aids=False) for family in ("mocha", "las"))
    yield format_difference_row("MoChA against LAS, with no aids", mocha, las)
    hard = report.count_errors("mocha_chunk", "mocha", chunk=1)
    for chunk in (2, 8):
        chunkwise = report.count_errors("mocha_chunk", "mocha", chunk=chunk)
        yield format_difference_row(f"Hard attention against a chunk of {chunk}", hard, chunkwise)


def compare_hybrid(report: PublishedReport) -> Rows:
    setups: dict[str, tuple[str, dict[str, Any]]] = {
        "in `families`": ("families", {}),
        "with characters and no splicing": ("language_model", {"beam": 8, "lm": "none"}),
        "on 9 minutes": ("train_hours", {"train_hours": 0.15}),
        "with no aids": ("aids", {"aids": False}),
    }
    for description, (study, levels) in setups.items():
        hybrid = report.count_errors(study, "hybrid", **levels)
        for family in ("ctc", "las"):
            title = f"{get_family_name(family)} against hybrid, {description}"
            yield format_difference_row(title, report.count_errors(study, family, **levels), hybrid)


def compare_location_attention(report: PublishedReport) -> Rows:
    for description, aids in {"with aids": True, "with no aids": False}.items():
        location = report.count_errors("las_attention", "las", attention="location", aids=aids)
        for attention in ("dot", "additive"):
            content = report.count_errors("las_attention", "las", attention=attention, aids=aids)
            title = f"`{attention}` against `location`, {description}"
            yield format_difference_row(title, content, location)


def compare_downsampling(report: PublishedReport) -> Rows:
    for factor in (8, 16):
        costs = {}
        for family in ("ctc", "rnnt", "las"):
            coarse = report.count_errors("downsampling", family, downsampling=factor)
            fine = report.count_errors("downsampling", family, downsampling=4)
            costs[family] = subtract_errors(coarse, fine)
            title = f"{get_family_name(family)}: {10 * factor} ms against 40 ms"
            yield format_difference_row(title, coarse, fine)
        yield format_difference_row("CTC's cost against RNN-T's", costs["ctc"], costs["rnnt"])
        yield format_difference_row("RNN-T's cost against LAS's", costs["rnnt"], costs["las"])


def compare_aids(report: PublishedReport) -> Rows:
    for family in report.families:
        without_aids = report.count_errors("aids", family, aids=False)
        with_aids = report.count_errors("aids", family, aids=True)
        title = f"{get_family_name(family)}: no aids against aids"
        yield format_difference_row(title, without_aids, with_aids)


def format_headline_rows(an4: PublishedReport, fsdd: PublishedReport) -> Rows:
    yield "| Family | AN4 | 95% interval | Streams | Delay ms | AN4, trained longer | FSDD |"
    yield "|---|--:|--:|---|--:|--:|--:|"
    for family in an4.families:
        system = an4.find_system("families", family)
        cells = [
            system.name,
            format_number(system.error_rate, 1),
            format_interval(*system.interval),
            "yes" if system.is_streaming else "no",
            format_number(system.delay_ms),
            format_number(an4.find_system("equal_time", family).error_rate, 1),
            format_number(fsdd.find_system("families", family).error_rate, 1),
        ]
        yield f"| {' | '.join(cells)} |"


COMPARISONS = (
    compare_language_models,
    compare_repeats,
    compare_windows,
    compare_monotonic_attention,
    compare_hybrid,
    compare_location_attention,
    compare_downsampling,
    compare_aids,
)


def build_tables() -> list[str]:
    """Return the tables in Markdown. The first is the headline, which the README repeats."""
    an4 = PublishedReport("an4")
    headline = format_headline_rows(an4, PublishedReport("fsdd"))
    differences = ([DIFFERENCE_HEADER, *compare(an4)] for compare in COMPARISONS)
    return ["\n".join(rows) for rows in (headline, *differences)]


if __name__ == "__main__":
    print(*build_tables(), sep="\n\n")
