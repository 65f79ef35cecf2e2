"""Package a model file as an MLflow pyfunc model, without importing torch."""

import base64
import hashlib
import io
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from harness.experiment.planning.plugin_sources import find_plugin_sources

DISTRIBUTION = "asr-harness"
LOADER_MODULE = "harness.api.pyfunc"
PINNED_PACKAGES = ("mlflow", "numba", "numpy", "torch", "torchaudio")
SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "audio")]), Schema([ColSpec("string", "text")])
)


def save_pyfunc_model(model_path: Path, settings: Mapping[str, Any], directory: Path) -> None:
    """Write an MLflow model to `directory`, which must not exist.

    The harness is not on a package index, so the model includes its wheel for the environment that
    `mlflow models serve` builds. It also includes the modules of a user's family or encoder.

    Args:
        model_path: The trial's safetensors file.
        settings: The trial's settings.
        directory: The output directory.
    """
    encoder = settings.get("encoder", {})
    classes = {"family": settings["family"], "encoder": encoder.get("kind", "")}
    plugins = {role: name for role, name in classes.items() if ":" in name}
    wheel_name, wheel = _build_wheel()
    requirements = [
        *(f"{name}=={metadata.version(name).partition('+')[0]}" for name in PINNED_PACKAGES),
        f"wheels/{wheel_name}" + ("[pretrained]" if encoder.get("pretrained") else ""),
    ]
    with tempfile.TemporaryDirectory() as code_directory:
        for name in plugins.values():
            _copy_plugin_sources(name.partition(":")[0], Path(code_directory))
        mlflow.pyfunc.save_model(
            directory,
            loader_module=LOADER_MODULE,
            data_path=str(model_path),
            model_config={"plugins": plugins},
            mlflow_model=Model(signature=SIGNATURE),  # `signature=` warns without an example
            pip_requirements=requirements,
            code_paths=list(map(str, Path(code_directory).iterdir())) or None,
        )
    (directory / "wheels").mkdir()
    (directory / "wheels" / wheel_name).write_bytes(wheel)


def _copy_plugin_sources(module_name: str, code_directory: Path) -> None:
    """Copy nothing if the module is not loaded: a report never causes an import."""
    if module_name not in sys.modules:
        return
    sources = find_plugin_sources(sys.modules[module_name])
    for name in list(sources):
        while name := name.rpartition(".")[0]:
            sources |= find_plugin_sources(sys.modules[name])
    for name, path in sources.items():
        parts = name.split(".")
        package_parts = parts if path.stem == "__init__" else parts[:-1]
        package_directory = code_directory.joinpath(*package_parts)
        package_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, package_directory)


@cache
def _build_wheel() -> tuple[str, bytes]:
    """Return the file name and content of a wheel of the running code, without its corpora."""
    package_directory = Path(__file__).parents[1]
    files = {
        path.relative_to(package_directory.parent).as_posix(): path.read_bytes()
        for path in sorted(package_directory.rglob("*.py"))
    }
    distribution = metadata.distribution(DISTRIBUTION)
    stem = f"{DISTRIBUTION.replace('-', '_')}-{distribution.version}"
    files[f"{stem}.dist-info/METADATA"] = (distribution.read_text("METADATA") or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: harness\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record_name = f"{stem}.dist-info/RECORD"
    record = [f"{name},sha256={_encode_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record_name] = "".join([*record, f"{record_name},,\n"]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def _encode_digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
