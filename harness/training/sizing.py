"""Size a model to a parameter count by solving for the encoder's hidden size."""

from functools import cache

import torch

from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.nets.layered_encoder import find_encoder_class
from harness.nets.pretrained.loading import load_network
from harness.recognizer.model import Recognizer
from harness.recognizer.spec import ModelSpec

TOLERANCE = 0.02
DEFAULT_WIDTH = 96
PARAMETERS_PER_SQUARED_WIDTH = 54  # gives 96 for 500,000, and a hidden size near three widths
SIZE_MULTIPLE = 8  # matrix products are fastest on multiples of this
MAX_ALLOCATED_WIDTH = 192
MAX_NEWTON_STEPS = 20


def build_probe_model(spec: ModelSpec, tokens: Tokenizer) -> Recognizer:
    """Build a model only to read its properties. A large one is built on the meta device."""
    # The meta device takes no memory, but needs over a second to load.
    width = max(spec.encoder.width or 0, (spec.encoder.hidden or 0) // 4)
    is_small = width <= MAX_ALLOCATED_WIDTH and not spec.encoder.trained_layers
    with torch.device("cpu" if is_small else "meta"), torch.random.fork_rng([]):
        return Recognizer(spec, tokens)


def count_parameters(spec: ModelSpec, tokens: Tokenizer) -> int:
    return build_probe_model(spec, tokens).count_parameters()


def size_model(spec: ModelSpec, tokens: Tokenizer, parameters: int | None) -> ModelSpec:
    """Return `spec` with its pretrained model, and the encoder's width and hidden size, filled in.

    With `parameters`, the trainable parameters are within `TOLERANCE` of it.
    """
    spec = resolve_pretrained(spec)
    if parameters is None:
        width = spec.encoder.width or DEFAULT_WIDTH
        return resize_encoder(spec, width, spec.encoder.hidden or 3 * width)
    fine_tuned = (
        spec.pretrained.layer_parameters * spec.encoder.trained_layers if spec.pretrained else 0
    )
    width = spec.encoder.width or _choose_width(max(parameters - fine_tuned, 0))
    return resize_encoder(spec, width, _solve_hidden_size(spec, tokens, width, parameters))


def resolve_pretrained(spec: ModelSpec) -> ModelSpec:
    """Return `spec` with the description of `encoder.pretrained`, which may download it."""
    encoder = spec.encoder
    if not encoder.pretrained or spec.pretrained:
        return spec
    if find_encoder_class(encoder.kind).input_kind == "waveform":
        raise InputError(f"{encoder.kind} reads the waveform, so it takes no encoder.pretrained.")
    pretrained = load_network(encoder.pretrained).spec
    used_count = encoder.pretrained_layers or pretrained.layer_count
    if used_count > pretrained.layer_count or encoder.trained_layers > used_count:
        raise InputError(
            f"{encoder.pretrained} has {pretrained.layer_count} layers; expected at most "
            f"that many in encoder.pretrained_layers ({used_count}), and no more than "
            f"those in encoder.trained_layers ({encoder.trained_layers})."
        )
    return spec.model_copy(update={"pretrained": pretrained})


def resize_encoder(spec: ModelSpec, width: int, hidden: int) -> ModelSpec:
    encoder = spec.encoder.model_copy(update={"width": width, "hidden": hidden})
    return spec.model_copy(update={"encoder": encoder})


def _solve_hidden_size(spec: ModelSpec, tokens: Tokenizer, width: int, parameters: int) -> int:
    @cache
    def compute_excess(hidden: int) -> float:
        return count_parameters(resize_encoder(spec, width, hidden), tokens) / parameters - 1

    min_hidden = max(1, width // 8)
    if compute_excess(min_hidden) > TOLERANCE:
        min_parameters = round((compute_excess(min_hidden) + 1) * parameters)
        raise InputError(
            f"{spec.family} needs at least {min_parameters:,} parameters here, with "
            f"{len(tokens):,} tokens, and budget.parameters is {parameters:,}. Raise it, or lower "
            "encoder.width, encoder.layers or the family's size."
        )
    hidden = min_hidden
    delta = width
    for _ in range(MAX_NEWTON_STEPS):  # the count is linear or quadratic in the hidden size
        excess = compute_excess(hidden)
        slope = (compute_excess(hidden + delta) - excess) / delta
        if slope <= 0:
            raise InputError(
                f"The parameter count of the encoder {spec.encoder.kind} does not grow with "
                "setup.hidden, so it cannot be sized. Use that size, or set budget.parameters=null."
            )
        update = max(min_hidden - hidden, round(-excess / slope))
        if not update or (hidden > min_hidden and abs(excess) < TOLERANCE / 10):
            break
        hidden += update
        delta = 1
    rounded = max(1, round(hidden / SIZE_MULTIPLE)) * SIZE_MULTIPLE
    hidden = rounded if abs(compute_excess(rounded)) < TOLERANCE / 2 else hidden
    if abs(compute_excess(hidden)) > TOLERANCE:
        raise InputError(
            f"No hidden size brings {spec.family} within 2% of {parameters:,} parameters. "
            "Lower encoder.width or encoder.layers."
        )
    return hidden


def _choose_width(parameters: int) -> int:
    width = (parameters / PARAMETERS_PER_SQUARED_WIDTH) ** 0.5
    return SIZE_MULTIPLE * max(1, round(width / SIZE_MULTIPLE))
