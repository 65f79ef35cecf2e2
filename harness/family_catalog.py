"""The names, classes and plot styles of built-in families and baselines. It needs no torch."""

from typing import NamedTuple


class FamilyInfo(NamedTuple):
    """The catalog entry of one value of the `family` field.

    Attributes:
        class_name: The class in the module `harness.families.<family>`.
        display_name: The name in reports.
        color: The color in every figure. The first seven are from Okabe and Ito's palette.
        marker: The matplotlib marker in every figure.
        is_default: Whether an experiment that names no family trains it.
    """

    class_name: str
    display_name: str
    color: str
    marker: str
    is_default: bool = False


class BaselineInfo(NamedTuple):
    """The catalog entry of a value of the `family` field that the harness does not train.

    Attributes:
        display_name: The name in reports.
        color: The color in every figure.
        marker: The matplotlib marker in every figure.
    """

    display_name: str
    color: str
    marker: str


FAMILIES = {
    "ctc": FamilyInfo("CTC", "CTC", "#0072B2", "o", is_default=True),
    "rna": FamilyInfo("RNA", "RNA", "#E69F00", "s", is_default=True),
    "rnnt": FamilyInfo("RNNT", "RNN-T", "#009E73", "D", is_default=True),
    "neural_transducer": FamilyInfo(
        "NeuralTransducer", "Neural Transducer", "#D55E00", "^", is_default=True
    ),
    "mocha": FamilyInfo("MoChA", "MoChA", "#CC79A7", "v", is_default=True),
    "las": FamilyInfo("LAS", "LAS", "#56B4E9", "P", is_default=True),
    "hybrid": FamilyInfo("Hybrid", "Hybrid CTC/attention", "#222222", "X", is_default=True),
    "hmm": FamilyInfo("HMM", "HMM/DNN", "#8C8C8C", "h"),
    "tdt": FamilyInfo("TDT", "TDT", "#332288", "<"),
    "two_pass": FamilyInfo("TwoPass", "Two-pass", "#44AA99", ">"),
    "trigger": FamilyInfo("Trigger", "Trigger detector", "#661100", "p"),
}
DEFAULT_FAMILIES = [name for name, info in FAMILIES.items() if info.is_default]
BASELINES = {
    "pretrained": BaselineInfo("Pretrained", "#882255", "*"),
    "imported": BaselineInfo("Imported", "#6B4C2A", "H"),
}
