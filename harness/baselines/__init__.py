"""Systems that are scored as they are: pretrained models and imported hypotheses."""

from harness.baselines.options import ImportedOptions, PretrainedOptions
from harness.settings import Settings

BASELINE_OPTIONS: dict[str, type[Settings]] = {
    "pretrained": PretrainedOptions,
    "imported": ImportedOptions,
}
