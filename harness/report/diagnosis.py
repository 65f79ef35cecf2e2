"""Error analysis: which kinds of error each system makes, and where."""

from collections.abc import Iterator
from functools import partial

from harness.metrics.edits import get_errors_and_lengths
from harness.metrics.error_analysis import ErrorAnalysis, pair_words
from harness.report.comparison import Comparison
from harness.report.document import (
    AlignedUtterance,
    AudioReference,
    Block,
    FigureBlock,
    Table,
    Text,
    UtteranceList,
)
from harness.report.figures import breakdown, example
from harness.report.figures.factor import MAX_LINES
from harness.report.names import format_number, join_with_and
from harness.report.systems import System
from harness.report.tables import build_system_table

CONFUSION_COUNT = 5
WORST_UTTERANCE_COUNT = 2
MAX_ANALYZED_SYSTEMS = 32
MAX_ALIGNED_WORDS = 100
MIN_SEARCH_ERROR_RATE = 10  # percent of the diagnosed utterances


def build_diagnosis(comparison: Comparison, stem: str) -> Iterator[Block]:
    """Yield the error analysis of the contenders and baselines, converged or not."""
    systems = [s for s in [*comparison.contenders, *comparison.baselines] if s.scored_runs]
    if not systems:
        return
    analyses = {system: ErrorAnalysis.from_utterances(system.utterances) for system in systems}
    if any(compute_search_error_rate(system) is not None for system in systems):
        yield Text(_describe_search_errors(systems))
    yield _build_error_kind_table(analyses, f"{stem}-error-kinds", is_collapsed=False)
    yield _build_confusion_table(analyses, f"{stem}-confusions")
    yield _build_length_figure(comparison, systems, stem)
    if systems[0].utterances["speaker"].nunique() > 1:
        yield FigureBlock(
            f"{stem}-speakers",
            f"{comparison.metric_name} (%) by speaker on {comparison.label}",
            f"Error by speaker, hardest first. At most {breakdown.MAX_SPEAKERS} are shown.",
            partial(breakdown.draw_speaker_errors, systems),
        )
    if rows := example.find_example_rows(systems):
        yield FigureBlock(
            f"{stem}-example",
            f"Alignments of {next(iter(rows.values())).id} from {comparison.label}",
            "Each family's alignment of one utterance, with a row for each emitted token. Dotted "
            "lines are the reference word ends, and triangles the emission times.",
            partial(example.draw_alignments, rows),
        )
    yield from _build_worst_utterance_blocks(comparison, systems)


def build_brief_diagnosis(comparison: Comparison, stem: str) -> Iterator[Block]:
    """Yield the error kinds of every configuration, for a study other than the headline."""
    systems = [system for system in comparison.candidates if system.scored_runs]
    if 0 < len(systems) <= MAX_ANALYZED_SYSTEMS:
        analyses = {system: ErrorAnalysis.from_utterances(system.utterances) for system in systems}
        yield _build_error_kind_table(analyses, f"{stem}-error-kinds", is_collapsed=True)
    if len(comparison.contenders) == 1 and 1 < len(systems) <= MAX_LINES:
        yield _build_length_figure(comparison, systems, stem)


def compute_search_error_rate(system: System) -> float | None:
    """Return the percentage of search errors among diagnosed utterances, or None without any."""
    if "blame" not in system.utterances:
        return None
    counts = system.utterances["blame"].value_counts()
    diagnosed_count = counts.get("search", 0) + counts.get("model", 0)
    return float(100 * counts.get("search", 0) / diagnosed_count) if diagnosed_count else None


def list_search_limited_systems(systems: list[System]) -> list[System]:
    return [s for s in systems if (compute_search_error_rate(s) or 0) >= MIN_SEARCH_ERROR_RATE]


def _describe_search_errors(systems: list[System]) -> str:
    names = join_with_and(
        f"{system.name} ({compute_search_error_rate(system):.0f}%)"
        for system in list_search_limited_systems(systems)
    )
    if not names:
        return (
            f"In every family, under {MIN_SEARCH_ERROR_RATE}% of the misrecognized utterances are "
            "search errors, so a wider beam would change little."
        )
    return (
        f"A wider beam may help {names}: in that fraction of the misrecognized utterances the "
        "model scored the reference above the hypothesis. The others are model errors."
    )


def _build_length_figure(comparison: Comparison, systems: list[System], stem: str) -> FigureBlock:
    return FigureBlock(
        f"{stem}-lengths",
        f"Error by utterance duration on {comparison.label}",
        "Error in each fifth of the test utterances, by duration.",
        partial(breakdown.draw_duration_errors, comparison, systems),
    )


def _format_error_kinds(system: System, analysis: ErrorAnalysis) -> dict[str, str]:
    table = system.utterances
    seed_count = len(system.scored_runs)
    digits = int(seed_count > 1)
    cells = {
        f"{kind.capitalize()} (%)": format_number(
            100 * table[kind].sum() / table["reference_words"].sum(), 1
        )
        for kind in ("substitutions", "deletions", "insertions")
    }
    counts = {
        "Deleted repeats": analysis.deleted_repeats,
        "Deleted last words": analysis.deleted_last_words,
        "Repeated words": analysis.repeated_words,
        "Repeated letters": analysis.repeated_letters,
        "Loops": analysis.loops,
        "Empty outputs": analysis.empty,
    }
    cells |= {header: format_number(count / seed_count, digits) for header, count in counts.items()}
    search_errors = format_number(compute_search_error_rate(system))
    is_approximate = search_errors and not system.compute_mean("exact_scores")
    return cells | {
        "Length cap hits": format_number(system.compute_mean("cap_hits"), digits),
        "Search errors (%)": f"~{search_errors}" if is_approximate else search_errors,
    }


def _build_error_kind_table(
    analyses: dict[System, ErrorAnalysis], name: str, is_collapsed: bool
) -> Table:
    cells = {system: _format_error_kinds(system, analysis) for system, analysis in analyses.items()}
    first_system, first_analysis = next(iter(analyses.items()))
    repeat_count = first_analysis.reference_repeats // len(first_system.scored_runs)
    caption = (
        "Kinds of error, with counts as means over seeds. Deleted repeats are out of the "
        f"{repeat_count:,} reference words that repeat the previous one. Repeated words and "
        "letters are insertions. Search errors are a fraction of the misrecognized utterances; ~ "
        "marks a family with approximate scores."
    )
    return build_system_table(name, caption, cells, is_collapsed=is_collapsed)


def _build_confusion_table(analyses: dict[System, ErrorAnalysis], name: str) -> Table:
    header = "Reference > hypothesis (count)"
    cells = {
        system: {
            header: ", ".join(
                f"{reference or '*'} > {hypothesis or '*'} ({count})"
                for (reference, hypothesis), count in analysis.confusions.most_common(
                    CONFUSION_COUNT
                )
            )
        }
        for system, analysis in analyses.items()
    }
    caption = "The most frequent confusions, where * stands for no word."
    return build_system_table(name, caption, cells, (header,))


def _build_worst_utterance_blocks(comparison: Comparison, systems: list[System]) -> Iterator[Block]:
    worst = {system: _list_worst_utterances(comparison, system) for system in systems}
    worst = {system: utterances for system, utterances in worst.items() if utterances}
    if worst:
        yield Text("The utterances with the most errors, with the reference above the hypothesis:")
    for index, (system, utterances) in enumerate(worst.items()):
        yield UtteranceList(system.label, utterances, is_collapsed=index > 0)


def _list_worst_utterances(comparison: Comparison, system: System) -> list[AlignedUtterance]:
    run = system.scored_runs[0]
    table = run.utterances.reset_index(drop=True)
    errors = get_errors_and_lengths(table, system.metric)[0]
    directory = run.details["corpus"]["directory"]
    utterances = []
    for row in table.loc[errors[errors > 0].nlargest(WORST_UTTERANCE_COUNT).index].itertuples():
        source = getattr(row, "blame", "")
        title = f"{row.id}: a {source} error" if source in ("search", "model") else row.id
        pairs = pair_words(row.reference, row.hypothesis)[:MAX_ALIGNED_WORDS]
        audio = AudioReference(directory, comparison.test_set, comparison.key.content_hash, row.id)
        utterances.append(AlignedUtterance(title, pairs, audio))
    return utterances
