"""Peak memory of a step on 16 utterances of up to 35 s: python -m benchmarks.long_batch [FAMILY...]

Each family runs in its own process, with 500 characters and with 150 of 5,000 tokens.
"""

import multiprocessing
import resource
import sys
import time
from typing import NamedTuple

import numpy as np
import torch

from harness.data.batches import Batch, TrainingExample, collate_examples
from harness.data.features import FeatureOptions
from harness.data.tokens import Tokenizer
from harness.family_catalog import FAMILIES
from harness.nets.encoder import EncoderOptions
from harness.recognizer.model import Recognizer
from harness.recognizer.spec import ModelSpec
from harness.training.step import accumulate_gradients


class Case(NamedTuple):
    name: str
    vocabulary_size: int
    max_label_count: int


CASES = (Case("characters", 30, 500), Case("5,000 tokens", 5000, 150))
PRUNED_RNNT = "rnnt pruned"
BATCH_SIZE = 16
MAX_FRAME_COUNT = 3500


def create_random_batch(case: Case) -> Batch:
    rng = np.random.default_rng(0)
    examples = []
    for fraction in np.linspace(0.4, 1, BATCH_SIZE):
        frame_count = int(MAX_FRAME_COUNT * fraction)
        labels = rng.integers(1, case.vocabulary_size, int(case.max_label_count * fraction))
        boundaries = np.linspace(0, frame_count, len(labels) + 1)
        features = rng.standard_normal((frame_count, FeatureOptions().mels), np.float32)
        examples.append(TrainingExample(features, labels.tolist(), boundaries[:-1], boundaries[1:]))
    return collate_examples(examples)


def measure_step(family: str, case: Case) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    characters = [chr(0x4E00 + token_id) for token_id in range(1, case.vocabulary_size)]
    spec = ModelSpec(
        family=family.split()[0],
        options={"band": 5} if family == PRUNED_RNNT else {},
        encoder=EncoderOptions(width=96, hidden=320),
    )
    model = Recognizer(spec, Tokenizer("char", ["", *characters], []))
    batch = create_random_batch(case)
    start_time = time.perf_counter()
    terms = accumulate_gradients(model, batch, 0.0, torch.float32)
    seconds = time.perf_counter() - start_time
    assert all(term.isfinite() for term in terms.values())
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{family}, {case.name}: {megabytes} MB, {seconds:.1f} s", flush=True)


def main(families: list[str]) -> None:
    context = multiprocessing.get_context("fork")
    for case in CASES:
        for family in families:
            process = context.Process(target=measure_step, args=(family, case))
            process.start()
            process.join()


if __name__ == "__main__":
    main(sys.argv[1:] or [*(family for family in FAMILIES if family != "trigger"), PRUNED_RNNT])
