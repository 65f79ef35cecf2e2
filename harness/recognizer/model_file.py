"""A model as one safetensors file: weights, and JSON that describes them. It holds no code."""

import json
import os
import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from harness.data.text import Normalizer
from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.families import find_family
from harness.family_catalog import FAMILIES
from harness.lm.serialization import SerializedLM
from harness.nets.devices import prepare_device
from harness.plugin_loader import is_class_imported
from harness.recognizer.model import Recognizer
from harness.recognizer.options import DecodeOptions
from harness.recognizer.spec import ModelSpec
from harness.storage import add_format_version, strip_format_version, write_atomically

MODEL_FILE = "model.safetensors"
LM_PREFIX = "lm."
AUDIO_IDS_TENSOR = "training_audio_ids"
READ_ERRORS = (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError, OSError)


def write_tensors(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Write `description` and `tensors` as a safetensors file, without copying large tensors."""
    # safetensors refuses tensors that have the same storage, as tied weights do.
    addresses = {name: tensor.untyped_storage().data_ptr() for name, tensor in tensors.items()}
    user_counts = Counter(addresses.values())
    cpu_tensors = {
        name: tensor.to("cpu", copy=user_counts[addresses[name]] > 1).contiguous()
        for name, tensor in tensors.items()
    }
    metadata = {"harness": json.dumps(add_format_version(description))}
    with write_atomically(path) as temporary_path:
        temporary_path.touch()
        default_mode = temporary_path.stat().st_mode
        try:
            safetensors.torch.save_file(cpu_tensors, temporary_path, metadata)
        except safetensors.SafetensorError as error:
            # Callers recognize a full disk by its errno, which safetensors gives only as text.
            if match := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(match[1]), os.strerror(int(match[1])), str(path)) from error
            raise
        temporary_path.chmod(default_mode)  # save_file ignores the umask


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as stored:
        description = strip_format_version(json.loads((stored.metadata() or {})["harness"]), path)
        return description, {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118


def save_model(model: Recognizer, path: Path) -> None:
    description = {
        "spec": model.spec.model_dump(),
        "decode": model.decode.model_dump(exclude={"lm_text", "lm_arpa"}),
        "tokens": asdict(model.tokens),
        "lm": model.lm and model.lm.description,
        "normalizer": model.normalizer.model_dump(),
    }
    tensors = model.state_dict()
    if model.lm is not None:
        tensors |= {LM_PREFIX + name: tensor for name, tensor in model.lm.tensors.items()}
    if model.training_audio_ids is not None:
        tensors[AUDIO_IDS_TENSOR] = torch.from_numpy(model.training_audio_ids)
    write_tensors(path, description, tensors)


def load_model(
    path: Path,
    trusted_family: str | None = None,
    trusted_encoder: str | None = None,
    device: torch.device | str = "cpu",
    spec: ModelSpec | None = None,
) -> Recognizer:
    """Load a model for decoding.

    Args:
        path: The file, or its directory.
        trusted_family: A user's `module:Class` that may be imported. A file alone never causes an
            import, so a class that is neither named here nor already imported is refused.
        trusted_encoder: Likewise for the encoder.
        device: Where to decode.
        spec: Replaces the stored spec, from which it may differ in decoding fields.
    """
    prepare_device(torch.device(device))
    file = path / MODEL_FILE if path.is_dir() else path
    try:
        description, tensors = read_tensors(file)
        spec = spec or ModelSpec(**description["spec"])
        if spec.family not in FAMILIES:
            _require_trust("family", spec.family, trusted_family, file)
        if not spec.encoder.is_built_in:
            _require_trust("encoder", spec.encoder.kind, trusted_encoder, file)
        if "normalizer" not in description:
            description, spec = _migrate_version_1(description, spec)
        return _restore_model(spec, description, tensors, device)
    except FileNotFoundError:
        raise InputError(
            f"There is no model at {path}. The paths under `model` in results.csv are relative to "
            "the workdir."
        ) from None
    except READ_ERRORS as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{file} is not a harness model, or is damaged ({reason}). The model is the first "
            "argument."
        ) from None


def _restore_model(
    spec: ModelSpec,
    description: dict[str, Any],
    tensors: dict[str, Tensor],
    device: torch.device | str,
) -> Recognizer:
    model = Recognizer(spec, Tokenizer(**description["tokens"]))
    model.decode = DecodeOptions(**description["decode"])
    model.normalizer = Normalizer(**description["normalizer"])
    if AUDIO_IDS_TENSOR in tensors:
        model.training_audio_ids = tensors.pop(AUDIO_IDS_TENSOR).numpy()
    lm_names = [name for name in tensors if name.startswith(LM_PREFIX)]
    lm_tensors = {name.removeprefix(LM_PREFIX): tensors.pop(name) for name in lm_names}
    model.load_state_dict(tensors)
    model.to(device)
    if lm_tensors:
        model.set_lm(SerializedLM(description["lm"], lm_tensors))
    return model.eval()


def _migrate_version_1(
    description: dict[str, Any], spec: ModelSpec
) -> tuple[dict[str, Any], ModelSpec]:
    """Version 1 stored no normalizer. Its vocabulary shows whether case and punctuation stayed."""
    text = " ".join(description["tokens"]["words"]) * (description["tokens"]["kind"] != "phoneme")
    normalizer = Normalizer(
        name="v1",
        keep_case=Normalizer(name="v1", keep_punctuation=True)(text) != text,
        keep_punctuation=Normalizer(name="v1", keep_case=True)(text) != text,
    )
    options = find_family(spec.family).Options.VERSION_1_DEFAULTS | spec.options
    return (
        description | {"normalizer": normalizer.model_dump()},
        spec.model_copy(update={"options": options}),
    )


def _require_trust(role: str, name: str, trusted_name: str | None, file: Path) -> None:
    if name != trusted_name and not is_class_imported(name):
        raise InputError(
            f"{file} needs the {role} {name}, which is not part of the harness. If you trust "
            f"that code, pass --{role} {name}, or in Python {role}='{name}'."
        )
