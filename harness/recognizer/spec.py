"""The settings that define a network, and the construction of its front end and encoder."""

from typing import Any

from harness.data.features import FeatureOptions, LogMel, WaveformFrames
from harness.data.front_end import FrontEnd
from harness.nets.encoder import Encoder, EncoderOptions, EncoderSetup
from harness.nets.layered_encoder import find_encoder_class
from harness.nets.pretrained.front_end import PretrainedFrontEnd
from harness.nets.pretrained.spec import PretrainedSpec
from harness.settings import Settings


class ModelSpec(Settings):
    """Enough to build a network, given its tokenizer. Sizing fills in what settings leave open."""

    family: str
    options: dict[str, Any]
    encoder: EncoderOptions
    features: FeatureOptions = FeatureOptions()
    pretrained: PretrainedSpec | None = None

    @property
    def frozen_layer_count(self) -> int:
        assert self.pretrained is not None
        used_count = self.encoder.pretrained_layers or self.pretrained.layer_count
        return used_count - self.encoder.trained_layers

    def count_frozen_parameters(self) -> int:
        if self.pretrained is None:
            return 0
        layer_parameters = self.frozen_layer_count * self.pretrained.layer_parameters
        return self.pretrained.stem_parameters + layer_parameters

    def create_front_end(self, chunk_ms: int | None) -> FrontEnd:
        """Return the front end; a pretrained one attends within chunks of `chunk_ms`."""
        encoder = self.encoder
        if self.pretrained is not None:
            return PretrainedFrontEnd(
                self.pretrained,
                self.frozen_layer_count,
                chunk_ms,
                encoder.look_ahead_ms,
                is_final=not encoder.trained_layers,
            )
        if find_encoder_class(encoder.kind).input_kind == "waveform":
            return WaveformFrames()
        return LogMel(self.features)

    def create_encoder(self, front_end: FrontEnd) -> Encoder:
        shared = self.encoder
        assert shared.width and shared.hidden, "sizing sets both"
        setup = EncoderSetup(
            input_size=front_end.feature_size,
            input_frame_ms=front_end.frame_ms,
            width=shared.width,
            hidden=shared.hidden,
            stride=shared.frame_ms // front_end.frame_ms,
            shared=shared,
            pretrained=self.pretrained,
        )
        encoder_class = find_encoder_class(shared.kind)
        return encoder_class(encoder_class.Options(**shared.options), setup)
