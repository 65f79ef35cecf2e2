"""The validated settings of one trial."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from harness.baselines import BASELINE_OPTIONS
from harness.data.augment import LOG_MEL_FIELDS, AugmentOptions
from harness.data.features import FeatureOptions
from harness.data.options import DataOptions
from harness.data.tokens import TokenOptions
from harness.evaluation.options import EvaluationOptions
from harness.experiment.config.loader import SettingsLayer, flatten_settings
from harness.families import FamilyOptions, find_family, get_section_name
from harness.nets.encoder import EncoderOptions
from harness.nets.layered_encoder import find_encoder_class
from harness.recognizer.options import DecodeOptions
from harness.recognizer.spec import ModelSpec
from harness.settings import Settings
from harness.training.budget import Budget
from harness.training.options import TrainingOptions

BASELINE_SECTIONS = ("data", "evaluation")  # the shared sections that apply to a baseline
# These evaluation fields need a system that decodes audio.
AUDIO_EVALUATION_FIELDS = {"conditions", "noise_files"}


class SlurmOptions(Settings):
    partition: str | None = None
    """For `--executor slurm`: sbatch's `--partition`."""
    account: str | None = None
    """sbatch's `--account`."""
    qos: str | None = None
    """sbatch's `--qos`."""
    constraint: str | None = None
    """sbatch's `--constraint`. Use it to keep a budget in seconds on one kind of node."""
    minutes: int = Field(240, ge=1)
    """The time limit. A trial that reaches it is requeued and resumes."""
    memory_gb: float = Field(4.0, gt=0)
    """Memory for one trial."""


class TrialSettings(Settings):
    family: str
    """A built-in family, the baseline `pretrained` or `imported`, or your own `module:Class`."""
    aids: bool = True
    """`false` turns off all help that a family gets beyond its paper."""
    recipe: Literal["fixed", "auto"] = "fixed"
    """With `auto`, fields that the experiment does not set get defaults that suit the corpus."""
    data: DataOptions = DataOptions()
    features: FeatureOptions = FeatureOptions()
    tokens: TokenOptions = TokenOptions()
    augment: AugmentOptions = AugmentOptions()
    encoder: EncoderOptions = EncoderOptions()
    budget: Budget
    training: TrainingOptions = TrainingOptions()
    decode: DecodeOptions = DecodeOptions()
    evaluation: EvaluationOptions = EvaluationOptions()
    slurm: SlurmOptions = SlurmOptions()
    # `resolve_settings` fills in the last two, from `seeds` and from the family's own section.
    seed: int = Field(0, ge=0, lt=2**32)
    options: dict[str, Any] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _validate_sizing(self) -> Self:
        if self.budget.parameters and self.encoder.hidden:
            raise ValueError(
                "budget.parameters decides encoder.hidden, so set one of them and "
                "leave the other null"
            )
        return self

    @model_validator(mode="after")
    def _validate_trigger(self) -> Self:
        if self.family == "trigger" and not self.evaluation.trigger_word:
            raise ValueError("the trigger family needs evaluation.trigger_word")
        if self.family == "trigger" and self.decode.lm != "none":
            raise ValueError("a trigger detector takes no language model")
        if self.evaluation.trigger_word and self.tokens.kind == "phoneme":
            raise ValueError("a model of phonemes never outputs evaluation.trigger_word")
        return self

    @property
    def is_baseline(self) -> bool:
        return self.family in BASELINE_OPTIONS

    @property
    def trigger_word(self) -> str:
        return self.data.create_normalizer()(self.evaluation.trigger_word or "")

    @property
    def family_options(self) -> FamilyOptions:
        """The options of a trained family. A baseline has `baseline_options` instead."""
        return find_family(self.family).Options(**self.options)

    @property
    def baseline_options(self) -> Any:
        return BASELINE_OPTIONS[self.family](**self.options)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            family=self.family, options=self.options, encoder=self.encoder, features=self.features
        )

    def export_experiment(self) -> dict[str, Any]:
        """Return these settings as the content of an experiment file that repeats the trial."""
        content = self._dump_sections()
        defaults = self.get_defaults()
        for field in self.get_unused_fields() & defaults.keys():  # other values would be refused
            section, _, name = field.partition(".")
            if name in content.get(section, {}):
                content[section][name] = defaults[field]
        return content

    def get_effective_settings(self) -> SettingsLayer:
        """Return the dotted settings that can change this trial."""
        unused_fields = self.get_unused_fields()
        return {
            field: value
            for field, value in flatten_settings(self._dump_sections(), "").items()
            if field not in unused_fields
        }

    def get_unused_fields(self) -> set[str]:
        """Return the dotted fields of this trial's sections that its other settings disable."""
        section = get_section_name(self.family)
        names = {"evaluation": self.evaluation.get_unused_fields()}
        if self.family == "imported":
            names["evaluation"] |= AUDIO_EVALUATION_FIELDS
        if self.is_baseline:
            names["evaluation"] |= {"trigger_word"}
            names[section] = self.baseline_options.get_unused_fields()
        else:
            names[section] = self.family_options.get_unused_fields()
            for name in ("augment", "encoder", "training", "decode"):
                names[name] = getattr(self, name).get_unused_fields()
        fields = {f"{prefix}.{name}" for prefix in names for name in names[prefix]}
        return fields if self.is_baseline else fields | self._get_unused_model_fields()

    def list_disabled_augmentations(self) -> tuple[str, ...]:
        """Return the fields of `augment` that cannot apply to the encoder's input."""
        if self._reads_waveform:
            return (*LOG_MEL_FIELDS, "tempo", "frequency_masks")
        return LOG_MEL_FIELDS if self.encoder.pretrained else ()

    def get_forced_values(self) -> SettingsLayer:
        """Return the dotted fields that `aids: false` or the encoder's input sets, with values."""
        if self.is_baseline:
            return {}
        section = get_section_name(self.family)
        aids = {} if self.aids else self.family_options.AIDS
        values = {f"augment.{name}": 0 for name in self.list_disabled_augmentations()}
        return values | {f"{section}.{name}": aid.off for name, aid in aids.items()}

    def get_defaults(self) -> SettingsLayer:
        """Return the default of each dotted field, or its forced value."""
        section = get_section_name(self.family)
        fields = dict(iterate_fields(TrialSettings))
        fields |= iterate_fields(find_options_class(self.family), f"{section}.")
        defaults = {
            name: list(field.default) if isinstance(field.default, tuple) else field.default
            for name, field in fields.items()
            if not field.is_required() and field.default_factory is None
        }
        return defaults | self.get_forced_values()

    @property
    def _reads_waveform(self) -> bool:
        return find_encoder_class(self.encoder.kind).input_kind == "waveform"

    def _get_unused_model_fields(self) -> set[str]:
        """The fields whose effect depends on another section."""
        has_log_mels = not (self.encoder.pretrained or self._reads_waveform)
        has_new_tokens = not self.training.init_from
        is_used = {
            "features.mels": has_log_mels,
            "features.high_hz": has_log_mels,
            "tokens.size": has_new_tokens and self.tokens.kind == "subword",
            "tokens.lexicon": has_new_tokens and self.tokens.kind == "phoneme",
            "training.pretrained_rate_scale": self.encoder.pretrained
            and self.encoder.trained_layers,
            "decode.length_exponent": find_family(self.family).ranks_by_length,
        }
        return {field for field in is_used if not is_used[field]}

    def _dump_sections(self) -> dict[str, Any]:
        content = self.model_dump(mode="json", exclude={"seed", "slurm"})
        content[get_section_name(self.family)] = content.pop("options")
        del content["data"]["archive"]
        if not self.is_baseline:
            if encoder_options := content["encoder"].pop("options"):
                content[get_section_name(self.encoder.kind)] = encoder_options
            content["budget"]["tuning_trials"] = 1
            return content | {"seeds": [self.seed]}
        del content["data"]["train_hours"]
        for name in ("max_dev_cer", "diagnosed_seconds"):
            del content["evaluation"][name]
        if self.family == "imported":
            del content["evaluation"]["timed_seconds"]
        return {name: content[name] for name in ("family", *BASELINE_SECTIONS, self.family)}


def find_options_class(family: str) -> type[Settings]:
    """Return the class of the section of `family`, which may be a baseline."""
    return BASELINE_OPTIONS.get(family) or find_family(family).Options


def iterate_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted field name of `model`, after `prefix`, with its pydantic FieldInfo."""
    for name, field in model.model_fields.items():
        annotation = field.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield from iterate_fields(annotation, f"{prefix}{name}.")
        elif prefix + name not in ("seed", "options", "encoder.options"):
            yield prefix + name, field
