"""The parts of pretrained encoders below their Transformer layers."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, pad

from harness.data.audio import SAMPLE_RATE
from harness.data.features import HOP_SAMPLES, WINDOW_SAMPLES, melscale_fbanks

FRAME_SAMPLES = 2 * HOP_SAMPLES
DYNAMIC_RANGE = 8.0  # of Whisper's log10 mel energies


class Stem(nn.Module):
    """Maps samples to the input of the first Transformer layer.

    Attributes:
        left_context: The frames before a chunk that the stem needs.
        module_names: The name in transformers of each module of `PretrainedLayer`.
        final_norm: What follows the last Transformer layer.
    """

    left_context: ClassVar[int]
    module_names: ClassVar[dict[str, str]]
    final_norm: nn.Module

    def forward(self, samples: Tensor, skipped_frames: int, position: int) -> Tensor:
        """Map [B, N * FRAME_SAMPLES] samples to [B, N - skipped_frames, width] frames.

        `position` is the index in the attention segment of the first frame that is returned.
        """
        raise NotImplementedError


class WhisperStem(Stem):
    left_context = 2
    module_names: ClassVar = {
        "attention_norm": "self_attn_layer_norm",
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "project": "self_attn.out_proj",
        "feed_forward_norm": "final_layer_norm",
        "expand": "fc1",
        "shrink": "fc2",
    }
    window: Tensor
    filters: Tensor

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.conv1 = encoder.conv1
        self.conv2 = encoder.conv2
        self.positions = encoder.embed_positions
        self.final_norm = encoder.layer_norm
        bin_count = WINDOW_SAMPLES // 2 + 1
        mel_count = encoder.config.num_mel_bins
        filters = melscale_fbanks(bin_count, 0, 8000, mel_count, SAMPLE_RATE, "slaney", "slaney")
        self.register_buffer("window", torch.hann_window(WINDOW_SAMPLES))
        self.register_buffer("filters", filters.T)

    def forward(self, samples: Tensor, skipped_frames: int, position: int) -> Tensor:
        spectra = torch.stft(
            samples, WINDOW_SAMPLES, HOP_SAMPLES, window=self.window, return_complex=True
        )
        log_mels = (self.filters @ spectra[..., :-1].abs().square()).clamp(min=1e-10).log10()
        # Whisper floors them below the utterance's peak. A chunk can be all silence, so the peak
        # is taken to be at least that of quiet speech.
        floor = log_mels.amax((1, 2), keepdim=True).clamp(min=0) - DYNAMIC_RANGE
        inputs = (log_mels.maximum(floor) + 4) / 4
        frames = gelu(self.conv2(gelu(self.conv1(inputs)))).mT[:, skipped_frames:]
        return frames + self.positions.weight[position : position + frames.shape[1]]


class Wav2Vec2Stem(Stem):
    """Statistics over time, of the samples and in the first convolution, cover the given window."""

    left_context = 64  # half the kernel of the positional convolution
    module_names: ClassVar = {
        "attention_norm": "layer_norm",
        "query": "attention.q_proj",
        "key": "attention.k_proj",
        "value": "attention.v_proj",
        "project": "attention.out_proj",
        "feed_forward_norm": "final_layer_norm",
        "expand": "feed_forward.intermediate_dense",
        "shrink": "feed_forward.output_dense",
    }

    def __init__(self, model: Any, is_pre_norm: bool, normalizes_samples: bool) -> None:
        super().__init__()
        self.normalizes_samples = normalizes_samples
        self.extractor = model.feature_extractor
        self.projection = model.feature_projection
        self.positions = model.encoder.pos_conv_embed
        self.input_norm = nn.Identity() if is_pre_norm else model.encoder.layer_norm
        self.final_norm = model.encoder.layer_norm if is_pre_norm else nn.Identity()

    def forward(self, samples: Tensor, skipped_frames: int, position: int) -> Tensor:
        samples = pad(samples, (0, WINDOW_SAMPLES - FRAME_SAMPLES))  # the last receptive field
        if self.normalizes_samples:
            samples = layer_norm(samples, samples.shape[1:], eps=1e-7)
        projected = self.projection(self.extractor(samples).mT)
        frames = projected[0] if isinstance(projected, tuple) else projected  # HuBERT's is bare
        return self.input_norm(frames + self.positions(frames))[:, skipped_frames:]


STEM_CLASSES: dict[str, type[Stem]] = {
    "whisper": WhisperStem,
    "wav2vec2": Wav2Vec2Stem,
    "hubert": Wav2Vec2Stem,
    "data2vec-audio": Wav2Vec2Stem,
}
