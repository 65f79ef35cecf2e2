"""Budgets and resumption, for trainers that are built from planned trials."""

from contextlib import suppress

import pytest
import torch

from harness.evaluation.diagnosis import count_unalignable
from harness.experiment.trial_training import build_trainer

CPU = torch.device("cpu")


def run_trainer(trainer, checkpoint_path, after_step=lambda: None):
    original_step = trainer.step
    trainer.step = lambda: (original_step(), after_step())
    return trainer.run(checkpoint_path, lambda _: None)


@pytest.mark.parametrize(
    ("unit", "amount", "max_excess"),
    [("steps", 7, 0), ("epochs", 2, 0), ("audio_hours", 0.02, 0.004), ("seconds", 0.2, None)],
)
def test_a_budget_is_spent_to_within_one_step(unit, amount, max_excess, plan_trials, tmp_path):
    trainer = build_trainer(plan_trials({f"budget.{unit}": amount})[0], CPU)
    amounts = [0]
    state = run_trainer(
        trainer, tmp_path / "checkpoint", lambda: amounts.append(getattr(trainer.state.spent, unit))
    )
    assert amounts[-2] < amount <= amounts[-1] == getattr(state.spent, unit)
    assert max_excess is None or amounts[-1] <= amount + max_excess
    assert state.evaluation_seconds > 0


@pytest.mark.parametrize("family", ["ctc", "mocha"])
def test_a_resumed_run_equals_an_uninterrupted_one(family, plan_trials, tmp_path):
    (trial,) = plan_trials(
        ["encoder.dropout=0.1", "augment.splice=0.5", "training.checkpoint_seconds=0"],
        family=family,
        budget={"steps": 15, "parameters": None},
    )
    expected = build_trainer(trial, CPU)
    run_trainer(expected, tmp_path / "uninterrupted")
    for last_step in (4, 11, None):
        trainer = build_trainer(trial, CPU)

        def raise_interrupt(trainer=trainer, last_step=last_step):
            if trainer.state.spent.steps == last_step:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            run_trainer(trainer, tmp_path / "resumed", raise_interrupt)
    torch.testing.assert_close(
        trainer.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0
    )
    assert trainer.state.resumes == 2
    assert trainer.state.spent.audio_hours == expected.state.spent.audio_hours
    losses = [[point["loss"] for point in run.state.curve] for run in (trainer, expected)]
    assert losses[0] == losses[1]


def test_unalignable_utterances_are_counted_and_excluded_from_the_loss(plan_trials, tmp_path):
    (trial,) = plan_trials(
        ["tokens.kind=char", "encoder.downsampling=16", "budget.epochs=1", "augment.tempo=0"],
        budget={"parameters": None},
        features={"tail_ms": 120},  # 12 frames
        augment={"trim_end": 0},
    )
    trainer = build_trainer(trial, CPU)
    state = run_trainer(trainer, tmp_path / "checkpoint")
    train = trial.corpus.get_split("train")
    expected_count = sum(
        len(text) > -(-(-(-sample_count // 160) + 12) // 16)
        for text, sample_count in zip(train.text, train.samples, strict=True)
    )
    assert 0 < expected_count < len(train)
    assert state.unaligned_examples == count_unalignable(trainer.model, train) == expected_count
    assert all(point["loss"] < 50 for point in state.curve)
