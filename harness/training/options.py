"""How every family is trained."""

from typing import Literal

from pydantic import Field

from harness.settings import Settings


class TrainingOptions(Settings):
    batch_size: int = Field(16, ge=1, le=4096)
    """Utterances in a step. A batch that is too large for memory is run as micro-batches."""
    batch_seconds: float | None = Field(None, gt=0, le=100_000)
    """Mean seconds of audio in a step, in place of `batch_size`."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """`muon` orthogonalizes the updates of the encoder's matrices, and uses AdamW for the rest."""
    learning_rate: float = Field(0.01, gt=0)
    """The peak learning rate."""
    pretrained_rate_scale: float = Field(0.03, gt=0, le=1)
    """The learning rate of `encoder.trained_layers`, as a fraction of the others'."""
    warm_up: float = Field(0.08, ge=0, le=1)
    """The first fraction of the budget, over which the rate rises linearly."""
    decay: float = Field(0.6, gt=0, le=1)
    """The last fraction of the budget, over which it falls linearly to zero."""
    weight_decay: float = Field(0.05, ge=0)
    """Decoupled weight decay on matrices."""
    clip: float = Field(5.0, gt=0)
    """The maximum gradient norm."""
    init_from: str | None = Field(None, min_length=1)
    """A model to continue or fine-tune. It supplies the tokens, the encoder's sizes and the
    weights; from another family, the encoder's weights alone."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """For the encoder's products in training. `auto` takes bfloat16 where the hardware has it.
    Losses and decoding always use float32."""
    threads: int = Field(1, ge=1, le=256)
    """CPU threads for one trial. Small models are fastest with one thread and many jobs."""
    ranks: int = Field(1, ge=1, le=64)
    """Processes that divide each batch through DistributedDataParallel, on one machine. With
    `--device cuda` each takes a GPU."""
    workers: int | None = Field(None, ge=0, le=64)
    """Processes that prefetch batches: by default 2 with a GPU, else 0. Batches do not change."""
    dev_checks: int = Field(6, ge=1, le=1000)
    """How many times dev is decoded greedily, for the curve and to choose the checkpoint."""
    dev_utterances: int = Field(300, ge=1)
    """The maximum number of dev utterances in one of those checks."""
    checkpoint_seconds: float = Field(60, ge=0)
    """The interval between checkpoints, which is the most work that a crash can cost."""

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        return {"batch_size"} if self.batch_seconds else set()
