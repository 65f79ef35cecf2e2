"""Initial weights: of fine-tuned pretrained layers, and from the model in `training.init_from`."""

from typing import Any

from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.nets.pretrained.layer import PretrainedLayer
from harness.nets.pretrained.loading import load_verified_network
from harness.recognizer.model import Recognizer
from harness.recognizer.spec import ModelSpec
from harness.training.sizing import TOLERANCE, build_probe_model, resize_encoder, resolve_pretrained

# These change no tensor's shape or meaning, so they may differ from the initial model's.
FREE_ENCODER_FIELDS = {"dropout", "chunk_ms", "random_chunks_ms", "look_back_ms", "pretrained"}


def load_pretrained_layers(model: Recognizer) -> None:
    """Copy the weights of `encoder.trained_layers` from the pretrained model."""
    layers = [module for module in model.modules() if isinstance(module, PretrainedLayer)]
    if layers and model.spec.pretrained:
        sources = load_verified_network(model.spec.pretrained).layers
        for index, layer in enumerate(layers, start=model.spec.frozen_layer_count):
            layer.load_state_dict(sources[index].state_dict())


def size_like_model(spec: ModelSpec, initial: Recognizer, parameters: int | None) -> ModelSpec:
    """Return `spec` with the encoder sizes of `initial`, or refuse settings that contradict it."""
    sizes = initial.spec.encoder
    assert sizes.width and sizes.hidden
    spec = resize_encoder(
        resolve_pretrained(spec),
        spec.encoder.width or sizes.width,
        spec.encoder.hidden or sizes.hidden,
    )
    stored_fields = _list_fixed_fields(initial.spec)
    for name, value in _list_fixed_fields(spec).items():
        if value != stored_fields[name]:
            raise InputError(
                f"{name} is {value}, but the model in training.init_from has "
                f"{stored_fields[name]}. Use its setting."
            )
    model = build_probe_model(spec, initial.tokens)
    if spec.family == initial.spec.family and _list_shapes(model) != _list_shapes(initial):
        raise InputError(
            f"The options of {spec.family} give other layers than the model in training.init_from "
            f"has. Use its options: {initial.spec.options}."
        )
    if parameters and abs(model.count_parameters() / parameters - 1) > TOLERANCE:
        raise InputError(
            f"With the encoder of training.init_from, {spec.family} has "
            f"{model.count_parameters():,} parameters, and budget.parameters is {parameters:,}. "
            "Set budget.parameters=null."
        )
    return spec


def require_encodable_text(tokens: Tokenizer, texts: list[str]) -> None:
    """Refuse training transcripts that the initial model's `tokens` cannot encode."""
    if unencodable := [text for text in texts if not tokens.can_encode(text)]:
        raise InputError(
            f"The tokens of training.init_from cannot encode {len(unencodable)} training "
            f"transcripts, such as '{unencodable[0][:80]}'."
        )


def copy_initial_weights(model: Recognizer, initial: Recognizer) -> None:
    """Copy the feature statistics, the encoder and, if it is the same, the family."""
    model.statistics.copy_(initial.statistics)
    model.encoder.load_state_dict(initial.encoder.state_dict())
    if model.spec.family == initial.spec.family:
        model.family.load_state_dict(initial.family.state_dict())


def _list_fixed_fields(spec: ModelSpec) -> dict[str, Any]:
    encoder = spec.encoder.model_dump(exclude=FREE_ENCODER_FIELDS)
    return {
        "encoder.pretrained": spec.pretrained and f"the weights {spec.pretrained.fingerprint[:12]}",
        **{f"encoder.{name}": value for name, value in encoder.items()},
        **{f"features.{name}": getattr(spec.features, name) for name in ("mels", "high_hz")},
    }


def _list_shapes(model: Recognizer) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}
