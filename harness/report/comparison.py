"""Group trials into comparisons: the systems of one study on one test set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from pathlib import PurePath
from typing import Any, NamedTuple

from harness.report.names import NULL_LEVEL, get_family_name, get_family_order, is_number
from harness.report.significance import PairwiseTest, run_pairwise_tests
from harness.report.systems import (
    Run,
    System,
    select_best_on_dev,
    sort_by_test_error,
)
from harness.results import CLEAN_CONDITION, ExperimentResults

HEADLINE_STUDY = "families"
# The field whose value names a baseline.
BASELINE_SOURCE_FIELDS = {"pretrained": "pretrained.model", "imported": "imported.hypotheses"}


class EvaluationKey(NamedTuple):
    """Two systems are comparable only if these are equal."""

    corpus: str
    test_set: str
    content_hash: str
    scored_unit: str
    condition: str


@dataclass(frozen=True, eq=False)
class Comparison:
    """One study on one test set.

    Attributes:
        study: The study's name.
        key: What the systems were evaluated on.
        systems: Every configuration of the study, including its baselines.
        external_baselines: The baselines of other studies that have the same `key`.
    """

    study: str
    key: EvaluationKey
    systems: list[System]
    external_baselines: list[System] = field(default_factory=list)

    @property
    def corpus(self) -> Mapping[str, Any]:
        return dict(self.candidates[0].runs[0].details["corpus"])

    @property
    def test_set(self) -> str:
        return self.key.test_set

    @property
    def condition(self) -> str:
        return self.key.condition

    @property
    def metric(self) -> str:
        return self.systems[0].metric

    @property
    def metric_name(self) -> str:
        return "PER" if self.key.scored_unit == "phones" else self.metric.upper()

    @property
    def label(self) -> str:
        """The corpus, test set and condition, for titles and sentences."""
        parts = [
            self.corpus["name"],
            "" if self.test_set == "test" else self.test_set,
            "" if self.condition == CLEAN_CONDITION else self.condition,
            "in phones" if self.metric_name == "PER" else "",
        ]
        suffix = " (synthetic speech)" if self.corpus["synthetic"] else ""
        return ", ".join(filter(None, parts)) + suffix

    @cached_property
    def trained_systems(self) -> list[System]:
        return [system for system in self.systems if not system.is_baseline]

    @property
    def candidates(self) -> list[System]:
        """The configurations that compete: the trained ones or, if there are none, baselines."""
        return self.trained_systems or self.systems

    @cached_property
    def baselines(self) -> list[System]:
        """The baselines that are reported apart from the trained systems, best first."""
        own_baselines = [system for system in self.systems if system not in self.candidates]
        return sort_by_test_error(own_baselines + self.external_baselines)

    @property
    def runs(self) -> list[Run]:
        return [run for system in self.candidates for run in system.runs]

    @cached_property
    def factors(self) -> list[str]:
        """The factors that vary among the candidates."""
        return list_varying_factors(self.candidates)

    @cached_property
    def contenders(self) -> list[System]:
        """Each family's best configuration on dev, from the lowest test error to the highest."""
        return sort_by_test_error(select_best_per_family(self.candidates))

    @property
    def ranked(self) -> list[System]:
        """The contenders that converged."""
        return [system for system in self.contenders if system.converged_runs]

    @property
    def ranked_baselines(self) -> list[System]:
        return [system for system in self.baselines if system.converged_runs]

    @cached_property
    def streaming_ranked(self) -> list[System]:
        """Like `ranked`, but chosen among the streaming configurations."""
        systems = [s for s in self.candidates if s.is_streaming and s.converged_runs]
        return sort_by_test_error(select_best_per_family(systems))

    @cached_property
    def pairwise_tests(self) -> list[PairwiseTest]:
        return run_pairwise_tests(combinations(self.ranked, 2))

    @cached_property
    def baseline_tests(self) -> list[PairwiseTest]:
        """Each baseline against each ranked system, corrected apart from `pairwise_tests`."""
        return run_pairwise_tests(product(self.ranked_baselines, self.ranked))

    def compare_against(self, system: System, others: Iterable[System]) -> list[PairwiseTest]:
        """Test `system` against each of `others`, with a correction for their number.

        A pair in `pairwise_tests` keeps its result there, so that a report gives it one verdict.
        """
        known_tests = {(test.better, test.worse): test for test in self.pairwise_tests}
        known_tests |= {(worse, better): test for (better, worse), test in known_tests.items()}
        tests = run_pairwise_tests((system, other) for other in others if other is not system)
        return [known_tests.get((test.better, test.worse), test) for test in tests]


def select_best_per_family(systems: list[System]) -> Iterable[System]:
    """Return each family's best configuration on dev. Every baseline is its own family."""
    return select_best_on_dev(systems, lambda s: s if s.is_baseline else s.family).values()


def list_levels(systems: list[System], factor: str) -> list[Any]:
    """Return the distinct levels of `factor`: ascending if numeric, else in order of use."""
    values = (system.factors.get(factor) for system in systems)
    levels = list(dict.fromkeys(value for value in values if value is not None))
    if is_ordered(levels):
        levels.sort(key=lambda level: float("inf") if level == NULL_LEVEL else level)
    return levels


def is_ordered(levels: list[Any]) -> bool:
    return all(is_number(level) or level == NULL_LEVEL for level in levels)


def list_varying_factors(systems: list[System]) -> list[str]:
    factors = dict.fromkeys(factor for system in systems for factor in system.factors)
    return [factor for factor in factors if len(list_levels(systems, factor)) > 1]


def compute_pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (delay, error) points that no other point dominates, by increasing delay."""
    front: list[tuple[float, float]] = []
    for point in sorted(points):
        if not front or point[1] < front[-1][1]:
            front.append(point)
    return front


def build_comparisons(results: ExperimentResults) -> list[Comparison]:
    """Return a comparison for each study and test set of `results`, the headline study first.

    The headline study is `families` or else the first that trains a system. Its comparisons also
    get the baselines of the other studies. Tuning trials and keyword detectors are left out.
    """
    groups: dict[tuple[str, EvaluationKey], list[System]] = defaultdict(list)
    for runs in _group_runs(results):
        system = _build_system(runs)
        run = system.runs[0]
        groups[run.entry.study, _get_evaluation_key(run)].append(system)
    comparisons = [
        Comparison(study, key, sorted(systems, key=lambda s: get_family_order(s.family)))
        for (study, key), systems in groups.items()
    ]
    comparisons = _disambiguate_baselines(comparisons)
    trained_studies = [c.study for c in comparisons if c.trained_systems]
    studies = trained_studies or [comparison.study for comparison in comparisons]
    headline = next((name for name in [HEADLINE_STUDY, *studies] if name in studies), None)
    return [
        *(_attach_baselines(c, comparisons) for c in comparisons if c.study == headline),
        *(comparison for comparison in comparisons if comparison.study != headline),
    ]


def _get_evaluation_key(run: Run) -> EvaluationKey:
    test_set = run.result["test_set"]
    content_hash = run.details["corpus"]["test_keys"][test_set]
    scored_unit = run.details["scored"]
    return EvaluationKey(run.result["corpus"], test_set, content_hash, scored_unit, run.condition)


def _group_runs(results: ExperimentResults) -> Iterable[list[Run]]:
    """Return the runs of each configuration and test set, over all seeds and conditions."""
    groups = defaultdict(list)
    for entry in results.entries:
        if entry.is_tuning or entry.details["scored"] == "detections":
            continue
        for result in entry.results:
            run = Run(entry, result)
            key = _get_evaluation_key(run)._replace(condition="")
            groups[entry.study, key, result["family"], repr(entry.factors)].append(run)
    return groups.values()


def _build_system(runs: list[Run]) -> System:
    """Return the system under the clean condition or, if that was not run, under the first."""
    first_run = runs[0]
    family = first_run.result["family"]
    is_phones = first_run.details["scored"] == "phones"
    metric = "wer" if is_phones else first_run.details["corpus"]["lead_metric"]
    source_field = BASELINE_SOURCE_FIELDS.get(family)
    factors = {k: v for k, v in first_run.entry.factors.items() if k != source_field}
    name = PurePath(_get_baseline_source(first_run)).name or get_family_name(family)
    systems: dict[str, System] = {}
    for run in runs:
        system = systems.setdefault(run.condition, System(family, name, factors, metric, []))
        system.runs.append(run)
    main_system = systems.pop(CLEAN_CONDITION if CLEAN_CONDITION in systems else runs[0].condition)
    return replace(main_system, other_conditions=systems)


def _get_baseline_source(run: Run) -> str:
    source_field = BASELINE_SOURCE_FIELDS.get(run.result["family"])
    return str(run.get_setting(source_field) or "") if source_field else ""


def _disambiguate_baselines(comparisons: list[Comparison]) -> list[Comparison]:
    """Name baselines whose file names are equal by the shortest path suffix that differs."""
    paths = {PurePath(_get_baseline_source(s.runs[0])) for c in comparisons for s in c.systems}

    def rename_system(system: System) -> System:
        path = PurePath(_get_baseline_source(system.runs[0]))
        for length in range(1, len(path.parts) + 1):
            suffix = path.parts[-length:]
            if all(other.parts[-length:] != suffix for other in paths - {path}):
                return replace(system, name=str(PurePath(*suffix)))
        return system

    return [replace(c, systems=list(map(rename_system, c.systems))) for c in comparisons]


def _attach_baselines(comparison: Comparison, comparisons: list[Comparison]) -> Comparison:
    if not comparison.trained_systems:
        return comparison
    own_trials = {system.runs[0].entry.trial for system in comparison.systems}
    baselines = {
        trial: system
        for other in comparisons
        for system in other.systems
        if other.key == comparison.key and system.is_baseline
        if (trial := system.runs[0].entry.trial) not in own_trials
    }
    return replace(comparison, external_baselines=list(baselines.values()))
