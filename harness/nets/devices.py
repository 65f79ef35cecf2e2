"""Checks and settings for the device that a model runs on."""

import os
import shutil

import torch

from harness.errors import InputError


def prepare_device(device: torch.device, for_training: bool = False) -> None:
    """Refuse a GPU that cannot be used, and make float32 exact on one that can."""
    if device.type != "cuda":
        return
    if not torch.cuda.is_available():
        raise InputError("--device is cuda, but torch sees no GPU. Use --device cpu.")
    if for_training and not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        raise InputError(
            "Training on a GPU compiles Triton kernels, which needs a C compiler. Install gcc or "
            "clang, or name one in the environment variable CC."
        )
    torch.backends.cudnn.allow_tf32 = False  # by default cuDNN rounds float32 to TF32
