"""Load an experiment file, its parents and the command line, as layers of dotted settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.data.options import BUILT_IN, is_same_corpus
from harness.errors import InputError, format_suggestion
from harness.experiment.config.yaml_parser import parse_yaml
from harness.storage import read_text

SettingsLayer = dict[str, Any]

BUDGET_UNITS = {"budget.epochs", "budget.audio_hours", "budget.steps", "budget.seconds"}
# A value of these is a local path if that exists, and otherwise a name such as a Hub id.
NAME_OR_PATH_FIELDS = {"data.source", "pretrained.model", "encoder.pretrained"}
PATH_FIELDS = NAME_OR_PATH_FIELDS | {
    "data.archive",
    "tokens.lexicon",
    "augment.noise_files",
    "training.init_from",
    "decode.lm_text",
    "decode.lm_arpa",
    "evaluation.noise_files",
    "imported.hypotheses",
}
COMMAND_OPTIONS = ("jobs", "study", "device", "executor", "workdir", "name")
# A wheel has the shipped experiments inside the package, and a checkout at its root.
SHIPPED_DIRECTORY = next(
    directory
    for directory in (
        Path(__file__).parents[1] / "shipped",
        Path(__file__).parents[3] / "experiments",
    )
    if directory.is_dir()
)


@dataclass(frozen=True)
class Experiment:
    """The layers of an experiment. `overrides` beats a study, and a study beats `base`.

    Attributes:
        path: The experiment file.
        base: The top-level settings, merged with those of the parents.
        studies: The settings of each study.
        overrides: The settings of the command line.
        own_fields: The fields of `base` that the file sets itself.
    """

    path: Path
    base: SettingsLayer
    studies: dict[str, SettingsLayer]
    overrides: SettingsLayer
    own_fields: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return self.path.stem

    def get_study(self, name: str) -> SettingsLayer:
        """Return the merged settings of the study `name`."""
        if name not in self.studies:
            raise InputError(
                f"{self.name} has no study {name}. {format_suggestion(name, self.studies)}"
            )
        return merge_layers(merge_layers(self.base, self.studies[name]), self.overrides)


def list_shipped_experiments() -> list[str]:
    """Return the names of the experiments that come with the package."""
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.yaml"))


def load_experiment(name: str, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Experiment:
    """Load a shipped experiment or a file. `overrides` is KEY=VALUE strings, or a mapping."""
    experiment = _read_experiment(_locate_experiment(name, Path.cwd()), ())
    if not isinstance(overrides, Mapping):
        overrides = dict(map(_parse_assignment, overrides))
    return Experiment(
        experiment.path,
        experiment.base,
        experiment.studies or {"families": {}},
        _build_layer(overrides, "the command line", Path.cwd()),
        experiment.own_fields,
    )


def merge_layers(base: SettingsLayer, layer: SettingsLayer) -> SettingsLayer:
    """Return `layer` over `base`.

    A new budget unit clears the others, a new `data.source` clears the rest of `data`, and
    `training.batch_size` clears `training.batch_seconds`.
    """
    has_batch_size = layer.get("training.batch_size") is not None
    has_new_unit = any(layer.get(unit) is not None for unit in BUDGET_UNITS)
    has_new_source = "data.source" in layer and not is_same_corpus(
        base.get("data.source"), layer["data.source"]
    )
    inherited = {
        field: value
        for field, value in base.items()
        if not (has_new_unit and field in BUDGET_UNITS)
        and not (has_batch_size and field == "training.batch_seconds")
        and not (has_new_source and field.split(".")[0] == "data")
    }
    return inherited | layer


def flatten_settings(settings: Mapping[Any, Any], origin: str, prefix: str = "") -> SettingsLayer:
    """Convert nested `settings` to dotted names. `origin` names their source in error messages."""
    layer: SettingsLayer = {}
    for key, value in settings.items():
        field = f"{prefix}{key}"
        is_section = isinstance(value, Mapping)
        entries = flatten_settings(value, origin, f"{field}.") if is_section else {field: value}
        if duplicates := layer.keys() & entries.keys():
            raise InputError(f"{origin} sets {min(duplicates)} twice.")
        layer |= entries
    return layer


def _parse_assignment(text: str) -> tuple[str, Any]:
    field, separator, value = text.partition("=")
    if not field or not separator:
        raise InputError(f"'{text}' is not a setting. Write KEY=VALUE, such as budget.epochs=10.")
    if field in COMMAND_OPTIONS:
        raise InputError(f"{field} is an option of the command. Write --{field} {value}")
    if not value:
        raise InputError(f"{field} has no value. To clear it, write {field}=null.")
    allows_comma = (
        field in PATH_FIELDS or field.startswith(("data.", "slurm.")) or value[0] in "[{'\""
    )
    if ("," in value and not allows_comma) or (value[0] == "[" and "]" not in value):
        raise InputError(f"Write a list in brackets with no spaces, such as '{field}=[a,b]'.")
    is_path = field in PATH_FIELDS and value != "null" and not value.startswith("[")
    return field.strip(), value if is_path else parse_yaml(value, field)


def _locate_experiment(name: str, base_directory: Path) -> Path:
    if name in list_shipped_experiments():
        return SHIPPED_DIRECTORY / f"{name}.yaml"
    path = base_directory / Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    local_files = [file.name for file in base_directory.glob("*.y*ml")]
    hint = format_suggestion(name, [*list_shipped_experiments(), *local_files])
    if "=" in name:
        hint = f"Name an experiment before its settings, as in: default {name}"
    elif path.is_dir():
        hint = f"For a corpus in that directory, write: default data.source={name}"
    raise InputError(f"{name} is neither a file nor a shipped experiment. {hint}")


def _read_experiment(path: Path, descendants: tuple[Path, ...]) -> Experiment:
    if path in descendants:
        raise InputError(f"{path} extends itself, directly or through another file.")
    content = _require_mapping(parse_yaml(read_text(path), str(path)), str(path))
    if not content and not descendants:
        raise InputError(f"{path} is empty. Start it with the line: extends: default")
    parent = Experiment(path, {}, {}, {})
    if parent_name := content.pop("extends", None):
        parent_path = _locate_experiment(str(parent_name), path.parent)
        parent = _read_experiment(parent_path, (*descendants, path))
    studies = parent.studies
    if "studies" in content:
        studies = {
            str(name): _build_layer(
                _require_mapping(study, f"{path}: the study {name}"), str(path), path.parent
            )
            for name, study in _require_mapping(content.pop("studies"), f"{path}: studies").items()
        }
    layer = _build_layer(content, str(path), path.parent)
    return Experiment(path, merge_layers(parent.base, layer), studies, {}, frozenset(layer))


def _require_mapping(value: Any, origin: str) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{origin} must be made of 'name: value' lines.")
    return value or {}


def _build_layer(settings: Mapping[Any, Any], origin: str, base_directory: Path) -> SettingsLayer:
    return {
        field: _resolve_paths(field, value, base_directory)
        for field, value in flatten_settings(settings, origin).items()
    }


def _resolve_paths(field: str, value: Any, base_directory: Path) -> Any:
    """Return `value` with the paths in it made absolute."""
    if isinstance(value, list | tuple):
        return [_resolve_paths(field, element, base_directory) for element in value]
    if isinstance(value, dict):
        return {
            name: _resolve_paths(f"{field}.{name}", element, base_directory)
            for name, element in value.items()
        }
    if field not in PATH_FIELDS or value in (None, ""):
        return value
    if field == "data.source" and value in BUILT_IN:
        return value
    path = base_directory / Path(str(value)).expanduser()
    is_name = not path.exists() and not str(value).startswith((".", "~"))
    return str(value) if is_name and field in NAME_OR_PATH_FIELDS else str(path.resolve())
