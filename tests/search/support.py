"""Randomly initialized families over a two-word vocabulary, for tests against enumeration."""

import itertools
import math

import numpy as np
import torch

from harness.data.tokens import PAD_ID, Tokenizer
from harness.families import Encoded, Setup, Targets, find_family
from harness.families.base import sum_loss_terms
from harness.search.base import SearchOptions

TOKENS = Tokenizer("word", ["", " a", " b"], ["a", "b"])
CPU = torch.device("cpu")


def create_family(name, seed, **options):
    """Return the family `name` for frames of width 8, with large random weights."""
    torch.manual_seed(seed)
    family_class = find_family(name)
    if name in ("rnnt", "tdt"):
        options = {"ctc_weight": 0} | options
    family = family_class(family_class.Options(**options), Setup(8, 40, TOKENS)).eval()
    for parameter in family.parameters():
        torch.nn.init.normal_(parameter, std=0.6)
    return family


def compute_log_likelihood(family, frames, labels):
    padded = np.array([[*labels, PAD_ID]])
    targets = Targets(padded, np.zeros_like(padded), np.zeros_like(padded), CPU)
    return -sum_loss_terms(
        family.loss(Encoded(frames, np.array([frames.shape[1]])), targets)
    ).item()


def enumerate_transcripts(max_length):
    return [
        list(labels)
        for length in range(max_length + 1)
        for labels in itertools.product([1, 2], repeat=length)
    ]


@torch.no_grad()
def create_finished_search(family, frames, **options):
    """Search one utterance, by default with a beam so wide that nothing is pruned."""
    search = family.search(SearchOptions(1, **{"beam": 600, "margin": math.inf} | options))
    search.push(frames, np.array([frames.shape[1]]), final=True)
    return search


@torch.no_grad()
def run_search(family, frames, **options):
    """Return the best labels and their score."""
    search = create_finished_search(family, frames, **options)
    nodes, scores = search.get_best()
    return search.beam.prefixes.read_sequence(nodes[0]), scores[0]
