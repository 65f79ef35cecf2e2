"""One module for each built-in value of `encoder.kind`.

A module defines `layer(shape: LayerShape) -> list[StreamingLayer]`, and may define `TRAITS`.
"""

import importlib
import pkgutil
from dataclasses import dataclass

from harness.nets.streaming_layer import StreamingLayer

KINDS = tuple(module.name for module in pkgutil.iter_modules(__path__))


@dataclass(frozen=True)
class KindTraits:
    """What the settings need to know about a kind before any layer is built."""

    default_depth: int = 6
    has_self_attention: bool = False
    is_bidirectional: bool = False


@dataclass(frozen=True)
class LayerShape:
    """The sizes of one layer.

    Attributes:
        index: Its position in the stack.
        width: The size of its input and output frames.
        hidden: Its inner size.
        dropout: The rate of channel dropout on its output.
        right_context: The frames that it may look ahead.
        left_context: The frames that limited self-attention looks back.
        full_context: Whether self-attention covers the whole utterance.
    """

    index: int
    width: int
    hidden: int
    dropout: float
    right_context: int
    left_context: int
    full_context: bool


def get_kind_traits(kind: str) -> KindTraits:
    return getattr(importlib.import_module(f"{__name__}.{kind}"), "TRAITS", KindTraits())


def build_layer(kind: str, shape: LayerShape) -> list[StreamingLayer]:
    return list(importlib.import_module(f"{__name__}.{kind}").layer(shape))
