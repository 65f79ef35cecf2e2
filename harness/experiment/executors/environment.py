"""The software versions and hardware of a trial."""

import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from harness.version import VERSION

PACKAGES = ("torch", "torchaudio", "numpy", "numba", "sentencepiece", "jiwer")


def describe_environment(device: torch.device) -> dict[str, Any]:
    """Return the name of `device`, the thread count and the versions of `PACKAGES`."""
    is_gpu = device.type == "cuda"
    return {
        "hardware": torch.cuda.get_device_name(device) if is_gpu else _read_processor_name(),
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "harness": VERSION,
        **{package: version(package) for package in PACKAGES},
    }


def _read_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.is_file() else None
    return match[1] if match else platform.processor() or platform.machine()
