# ruff: noqa: E402
"""Imported once by the fork server, so that each worker starts with libraries and kernels loaded.

Nothing here may start a thread or initialize a GPU: neither survives a fork.
"""

import os

for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"

import numpy as np
import torch
import torch._dynamo  # the optimizers import it on first use

import harness.experiment.executors.worker  # noqa: F401
from harness.data.augment import AugmentOptions, augment_log_mels
from harness.lattice.kernel import compute_arc_posteriors
from harness.nets.kernels.depthwise import load_depthwise_kernel
from harness.search.base import SearchOptions
from harness.search.moves import Collapsing
from harness.search.scorer import FrameScorer
from harness.search.step_synchronous import StepSearch

_ones = np.ones((2, 2), np.float32)
augment_log_mels(_ones, _ones, AugmentOptions(), np.random.default_rng(0))
compute_arc_posteriors(_ones[None, None], np.array([1]), _ones[:1] > 0)
load_depthwise_kernel()
_search = StepSearch(SearchOptions(1), FrameScorer(), torch.clone, Collapsing())
_search.push(torch.from_numpy(_ones[None]), np.array([2]), final=True)
_search.get_best()
