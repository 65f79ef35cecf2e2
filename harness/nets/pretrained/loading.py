"""Load a pretrained encoder through transformers: safetensors weights only, and no remote code."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from harness.errors import InputError
from harness.nets.pretrained.layer import PretrainedLayer
from harness.nets.pretrained.spec import PretrainedSpec
from harness.nets.pretrained.stems import (
    FRAME_SAMPLES,
    STEM_CLASSES,
    Stem,
    Wav2Vec2Stem,
    WhisperStem,
)
from harness.storage import compute_file_hash, compute_hash

SEGMENT_FRAMES = 1500  # Whisper's positions end at 30 s


class PretrainedNetwork(nn.Module):
    def __init__(self, spec: PretrainedSpec, stem: Stem, layers: list[PretrainedLayer]) -> None:
        super().__init__()
        self.spec = spec
        self.stem = stem
        self.layers = nn.ModuleList(layers)


def load_verified_network(spec: PretrainedSpec) -> PretrainedNetwork:
    """Load the network that `spec` describes, and refuse one with other weights."""
    network = load_network(spec.source, spec.revision)
    if network.spec.fingerprint != spec.fingerprint:
        raise InputError(
            f"The pretrained encoder {spec.source} has changed since this model was trained. "
            "Restore its files."
        )
    return network


def load_network(source: str, revision: str | None = None) -> PretrainedNetwork:
    """Load the encoder of `source`, a Hub id or a directory. Callers must not modify it."""
    try:
        directory, revision = _locate_files(source, revision)
        files = [*sorted(directory.glob("*config.json")), *sorted(directory.glob("*.safetensors"))]
        fingerprint = compute_hash([compute_file_hash(file) for file in files])
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.device("cpu"):
            return _read_network(source, revision, directory, fingerprint)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(
            f"encoder.pretrained needs {error.name}. In the harness's directory, run: "
            "pip install '.[pretrained]'"
        ) from None
    except Exception as error:  # the Hub client and transformers raise many unrelated types
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"Cannot load encoder.pretrained {source}: {reason}. Give a Hub id or a directory "
            "with config.json and safetensors weights."
        ) from error


def _locate_files(source: str, revision: str | None) -> tuple[Path, str | None]:
    if Path(source).is_dir():
        return Path(source), None
    from huggingface_hub import snapshot_download

    patterns = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
    directory = Path(snapshot_download(source, revision=revision, allow_patterns=patterns))
    return directory, directory.name


@lru_cache(maxsize=1)
def _read_network(
    source: str, revision: str | None, directory: Path, fingerprint: str
) -> PretrainedNetwork:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
    _validate_config(source, config)
    model, loading_info = transformers.AutoModel.from_pretrained(
        directory, use_safetensors=True, dtype=torch.float32, output_loading_info=True
    )
    if missing := [key for key in loading_info["missing_keys"] if "encoder." in key]:
        raise InputError(f"The weights of {source} lack {min(missing)}.")
    is_whisper = config.model_type == "whisper"
    is_pre_norm = is_whisper or getattr(config, "do_stable_layer_norm", False)
    stem: Stem
    if is_whisper:
        stem = WhisperStem(model.encoder)
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(directory)
        stem = Wav2Vec2Stem(model, is_pre_norm, extractor.do_normalize)
    source_layers = model.encoder.layers
    spec = PretrainedSpec(
        source=source,
        revision=revision,
        fingerprint=fingerprint,
        model_type=config.model_type,
        width=config.hidden_size,
        hidden=config.encoder_ffn_dim if is_whisper else config.intermediate_size,
        head_count=config.num_attention_heads,
        layer_count=len(source_layers),
        is_pre_norm=is_pre_norm,
        norm_epsilon=getattr(config, "layer_norm_eps", 1e-5),
        stem_parameters=sum(parameter.numel() for parameter in stem.parameters()),
        layer_parameters=sum(parameter.numel() for parameter in source_layers[0].parameters()),
    )
    layers = [_convert_layer(layer, spec, stem.module_names) for layer in source_layers]
    return PretrainedNetwork(spec, stem, layers).eval().requires_grad_(False)


def _validate_config(source: str, config: Any) -> None:
    if config.model_type not in STEM_CLASSES:
        raise InputError(
            f"encoder.pretrained {source} is a {config.model_type} model; expected one of "
            f"{', '.join(STEM_CLASSES)}."
        )
    if config.model_type == "whisper":
        activation = config.activation_function
        is_standard = config.max_source_positions == SEGMENT_FRAMES
    else:
        activation = config.hidden_act
        has_adapters = getattr(config, "adapter_attn_dim", None) is not None
        is_standard = math.prod(config.conv_stride) == FRAME_SAMPLES and not has_adapters
    if activation != "gelu" or not is_standard:
        raise InputError(
            f"encoder.pretrained {source} is not supported: expected GELU, frames of 20 ms, no "
            f"adapters, and for Whisper {SEGMENT_FRAMES} positions."
        )


def _convert_layer(source: Any, spec: PretrainedSpec, names: dict[str, str]) -> PretrainedLayer:
    with torch.device("meta"):
        layer = PretrainedLayer(spec)
    weights = {}
    for key in layer.state_dict():
        module_name, parameter_name = key.split(".")
        weights[key] = source.get_parameter(f"{names[module_name]}.{parameter_name}")
    layer.load_state_dict(weights, assign=True)
    return layer
