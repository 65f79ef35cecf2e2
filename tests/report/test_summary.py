from harness.report.comparison import build_comparisons, compute_pareto_front
from harness.report.outline import build_outline
from harness.report.summary import build_summary
from tests.report.synthetic_results import (
    build_headline,
    create_baseline,
    create_results,
    create_trial,
    find_table,
)


def summarize_trials(*trials):
    return " ".join(build_summary(build_headline(*trials)))


def test_summary_separates_significant_from_insignificant_leads():
    text = summarize_trials(
        create_trial("ctc", 30, delay_p50_ms=50),
        create_trial("rnnt", 10.5, delay_p50_ms=200),
        create_trial("las", 10),
    )
    assert text.startswith("On digits (synthetic speech), LAS is best, with 10.0% WER")
    assert "Its lead over CTC is statistically significant." in text
    assert "Its lead over RNN-T is not significant, and could be chance." in text
    assert "Among those that stream, RNN-T is best, with 10.5% WER" in text
    assert "CTC has the lowest delay, 50 ms" in text
    assert "usable" not in text and "negative" not in text


def test_summary_starts_by_saying_that_nothing_is_significant():
    text = summarize_trials(create_trial("ctc", 10), create_trial("rna", 10.5))
    assert "), no difference between the 2 families is statistically significant. CTC" in text


def test_summary_starts_by_saying_that_no_system_is_usable():
    text = summarize_trials(create_trial("ctc", 63), create_trial("rna", 80))
    assert "), no system is usable: the best makes 63 errors for every 100 words." in text


def test_summary_explains_a_negative_delay():
    assert "A negative delay means" in summarize_trials(create_trial("hmm", 5, delay_p50_ms=-69))


def test_dev_chooses_the_settings_of_a_family():
    text = summarize_trials(
        create_trial("ctc", 5, dev_wer=20, factors={"decode.beam": 1}),
        create_trial("ctc", 15, dev_wer=9, factors={"decode.beam": 8}),
        create_trial("rna", 10),
    )
    assert "RNA is best" in text
    assert "The dev set, not the test set, chose each family's settings" in text
    assert "The dev set chooses CTC (beam size: 8), which has 15.0% WER on test" in text


def test_unconverged_runs_are_flagged_and_not_ranked():
    text = summarize_trials(
        create_trial("ctc", 20),
        create_trial("mocha", 1, status="not_converged"),
        create_trial("rna", 30),
        create_trial("rna", 90, seed=1, status="not_converged"),
    )
    assert "CTC is best" in text
    assert "MoChA (did not converge)" in text
    assert "RNA (1 of 2 seeds did not converge)" in text
    assert "nothing is ranked" in summarize_trials(create_trial("ctc", 99, status="not_converged"))


def test_summary_gives_the_error_when_every_trial_failed():
    trial = create_trial("ctc", 10, status="failed", error="The disk is full.", curve=[])
    trial.utterances = None
    lead = build_outline(create_results(trial))[0].blocks[0]
    assert lead.text.endswith("every trial failed. The disk is full.")


def test_variance_between_seeds_makes_a_lead_insignificant():
    ctc = create_trial("ctc", 10)
    assert build_headline(ctc, create_trial("rna", 20)).pairwise_tests[0].is_significant
    seeds = [create_trial("rna", rate, seed=seed) for seed, rate in enumerate([8, 20, 32])]
    assert not build_headline(ctc, *seeds).pairwise_tests[0].is_significant


def test_each_pair_differs_or_is_within_one_point_or_is_undecided():
    rates = {"ctc": 10, "rna": 10, "rnnt": 10.5, "las": 30}  # equal rates have equal errors
    table = find_table("families-differences", *(create_trial(*item) for item in rates.items()))
    verdicts = {row["Worse"]: row["Verdict"] for row in table.rows if row["Better"] == "CTC"}
    assert verdicts == {"RNA": "within one point", "RNN-T": "undecided", "LAS": "differs"}


def test_corpora_are_not_ranked_against_each_other():
    trials = [create_trial("ctc", 10, corpus="a"), create_trial("rna", 20, corpus="b")]
    assert len(build_comparisons(create_results(*trials))) == 2


def test_tuning_trials_are_listed_and_not_ranked():
    tuning_trial = create_trial("ctc", 1, dev_wer=12.5)
    tuning_trial.details["tuning"] = {"learning_rate": 0.03}
    trials = [create_trial("ctc", 10), tuning_trial]
    (row,) = find_table("tuning", *trials).rows
    assert (row["Learning rate"], row["Dev error (%)"]) == ("0.03", "12.5")
    assert "with 10.0% WER" in summarize_trials(*trials)


def test_pareto_front_keeps_undominated_points():
    points = [(3, 1), (1, 5), (2, 5), (2, 3), (1, 6), (4, 1)]
    assert compute_pareto_front(points) == [(1, 5), (2, 3), (3, 1)]


def test_baselines_of_another_study_are_set_apart_and_tested():
    trials = [
        create_baseline("pretrained", "openai/whisper-tiny", 2),
        create_baseline("pretrained", "other/model", 1, corpus="other"),
        create_baseline("imported", "/data/kaldi.txt", 20.5),
        create_trial("ctc", 20, study="mine"),
        create_trial("rnnt", 30, study="mine"),
    ]
    assert [row["Family"] for row in find_table("mine-ranking", *trials).rows] == ["CTC", "RNN-T"]
    rows = find_table("mine-baselines", *trials).rows
    assert [(row["System"], row["WER (%)"], row["Streams"]) for row in rows] == [
        ("whisper-tiny", "2.0", "no"),
        ("kaldi.txt", "20.5", ""),
    ]
    assert len(build_headline(*trials).baseline_tests) == 4
    text = summarize_trials(*trials)
    assert "CTC is best of the trained systems" in text
    assert "which is significantly better than CTC." in text
    assert "which is not significantly different from CTC." in text


def test_imported_systems_alone_are_ranked_under_distinct_names():
    trials = [
        create_baseline("imported", "/exp/a/hyp.txt", 20),
        create_baseline("imported", "/exp/b/hyp.txt", 10, missing_hypotheses=3),
    ]
    summary, *sections = build_outline(create_results(*trials))
    assert "b/hyp.txt is best, with 10.0% WER" in summary.blocks[0].text
    assert "Its lead over a/hyp.txt is statistically significant" in summary.blocks[0].text
    assert any("no hypothesis for 3 test utterances" in item for item in summary.blocks[-1].items)
    assert not {"Training", "Latency"} & {section.title for section in sections}
