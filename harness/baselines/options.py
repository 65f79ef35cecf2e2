"""Options of the baselines: systems that are scored but not trained."""

from pydantic import Field

from harness.settings import Settings


class PretrainedOptions(Settings):
    model: str = Field("openai/whisper-tiny", min_length=1)
    """A Hub id or a directory: Whisper or a CTC model, with safetensors weights."""
    revision: str | None = None
    """The Hub branch, tag or commit. By default the main branch."""
    streaming: bool = False
    """Stream the model with LocalAgreement, and measure its emission latency."""
    update_ms: int = Field(1000, ge=100, le=10_000)
    """With `streaming`: the audio between two decodings of the buffer."""
    batch_size: int = Field(8, ge=1, le=256)
    """Utterances that Whisper decodes together. It changes speed and memory, not transcripts."""

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        return set() if self.streaming else {"update_ms"}


class ImportedOptions(Settings):
    hypotheses: str | None = None
    """Another toolkit's hypotheses: Kaldi text, trn, CTM, JSON lines or a table."""

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        return set()
