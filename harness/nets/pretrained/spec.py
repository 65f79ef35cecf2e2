"""What a model file records about its pretrained encoder."""

from harness.settings import Settings

PRETRAINED_FRAME_MS = 20


class PretrainedSpec(Settings):
    """Enough to build trainable layers on a pretrained model, and to find and verify its weights.

    Attributes:
        source: A Hub id or a directory.
        revision: The Hub commit that was read.
        fingerprint: A hash of its configuration and weights.
        model_type: `model_type` in its configuration.
        width: The size of a frame.
        hidden: The size inside a feed-forward network.
        head_count: Attention heads.
        layer_count: Transformer layers.
        is_pre_norm: Whether LayerNorm comes before attention, and not after the residual sum.
        norm_epsilon: LayerNorm's epsilon.
        stem_parameters: Parameters outside the Transformer layers.
        layer_parameters: Parameters in each Transformer layer.
    """

    source: str
    revision: str | None
    fingerprint: str
    model_type: str
    width: int
    hidden: int
    head_count: int
    layer_count: int
    is_pre_norm: bool
    norm_epsilon: float
    stem_parameters: int
    layer_parameters: int
