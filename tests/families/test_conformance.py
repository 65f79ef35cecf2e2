from harness.conformance import FamilyConformance

VARIANTS = {
    "CTC": ("ctc", {}),
    "RNA": ("rna", {}),
    "RNALabels": ("rna", {"history": "labels"}),
    "TDT": ("tdt", {}),
    "RNNT": ("rnnt", {"predictor": "lstm", "ctc_weight": 0}),
    "RNNTPruned": ("rnnt", {"band": 3}),
    "RNNTStateless": ("rnnt", {"predictor": "stateless", "ctc_weight": 0.3}),
    "WindowNone": ("neural_transducer", {"attention": "none"}),
    "WindowDot": ("neural_transducer", {}),
    "WindowMLP": (
        "neural_transducer",
        {"attention": "mlp", "look_back_ms": 80, "look_ahead_ms": 40},
    ),
    "WindowLSTM": ("neural_transducer", {"attention": "lstm", "window_ms": 280}),
    "WindowSearch": ("neural_transducer", {"alignments": "search"}),
    "WindowLabels": ("neural_transducer", {"history": "labels"}),
    "MoChA": ("mocha", {}),
    "HardMonotonic": ("mocha", {"chunk": 1, "resume_after": False}),
    "MoChAParallel": ("mocha", {"context": "current"}),
    "LAS": ("las", {}),
    "LASWindowed": ("las", {"attention": "windowed", "context": "current"}),
    "LASTransformer": ("las", {"decoder": "transformer", "size": 16}),
    "Hybrid": ("hybrid", {}),
    "HybridTransformer": ("hybrid", {"decoder": "transformer", "guide_weight": 0, "size": 16}),
    "TwoPass": ("two_pass", {"size": 16}),
    "HMM": ("hmm", {}),
}
for name, (family, options) in VARIANTS.items():
    globals()[f"Test{name}"] = type(
        f"Test{name}", (FamilyConformance,), {"family": family, "options": options}
    )
