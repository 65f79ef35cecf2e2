"""What a trial may spend, and what it has spent."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from harness.settings import Settings

UNITS = ("epochs", "audio_hours", "steps", "seconds")


@dataclass
class BudgetUsage:
    steps: int = 0
    epochs: float = 0.0
    audio_hours: float = 0.0
    seconds: float = 0.0  # in training steps alone


class Budget(Settings):
    parameters: int | None = Field(None, ge=1000, le=2_000_000_000)
    """Every model is sized to this, within 2%. Leave it out to give all the same encoder."""
    epochs: float | None = Field(None, gt=0)
    """Passes over the training set. Set one of this and the next three; with none, it is 30."""
    audio_hours: float | None = Field(None, gt=0)
    """Hours of training audio, after augmentation."""
    steps: int | None = Field(None, gt=0)
    """Optimizer steps."""
    seconds: float | None = Field(None, gt=0)
    """The wall time of the training steps. Evaluation and checkpoints are not counted."""
    tuning_trials: int = Field(1, ge=1, le=100)
    """Settings that each configuration tries on dev, with the first seed. 1 is the recipe alone."""

    @model_validator(mode="after")
    def _validate_unit(self) -> Self:
        if sum(getattr(self, unit) is not None for unit in UNITS) != 1:
            raise ValueError(f"set exactly one of {', '.join(UNITS)}")
        return self

    @property
    def unit(self) -> str:
        return next(unit for unit in UNITS if getattr(self, unit) is not None)

    @property
    def amount(self) -> float:
        return float(getattr(self, self.unit))

    def compute_progress(self, spent: BudgetUsage) -> float:
        return min(1.0, float(getattr(spent, self.unit)) / self.amount)
