"""How a model is decoded."""

from typing import Literal

from pydantic import Field

from harness.settings import Settings


class DecodeOptions(Settings):
    beam: int = Field(4, ge=1, le=1024)
    """The beam size. 1 is greedy search."""
    length_exponent: float = Field(0.5, ge=0, le=1)
    """Length normalization: LAS, hybrid and MoChA rank hypotheses by score / length ** this."""
    chunk_ms: int = Field(40, ge=1, le=600_000)
    """How much audio is fed at a time. It changes when words appear, never which."""
    lm: Literal["none", "ngram", "neural"] = "none"
    """Shallow fusion with a language model: Kneser-Ney over words, or an LSTM over tokens."""
    lm_order: int = Field(3, ge=1, le=8)
    """The n-gram's order."""
    lm_text: str | None = None
    """A file with a sentence a line, to train it on instead of the training transcripts."""
    lm_arpa: str | None = None
    """An ARPA file to read the n-gram from."""
    lm_weight: float | None = Field(None, ge=0)
    """The language model's weight. By default it is chosen on dev."""
    lm_bonus: float | None = None
    """The insertion bonus, in nats for each token. By default it is chosen on dev."""

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        if self.lm == "none":
            return {"lm_order", "lm_text", "lm_arpa", "lm_weight", "lm_bonus"}
        if self.lm == "neural":
            return {"lm_order", "lm_arpa"}
        return {"lm_order", "lm_text"} if self.lm_arpa else set()
