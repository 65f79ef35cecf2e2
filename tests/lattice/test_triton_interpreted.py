"""The Triton kernels against the CPU kernels, in Triton's interpreter, which needs no GPU.

The interpreter must be selected before a kernel is defined, so the checks run in a subprocess.
"""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from harness.lattice import forward_backward
from harness.lattice.kernel import LOG_ZERO, create_chain_arc_types
from harness.lattice.nodes import NodeRanges
from harness.nets.kernels import rna

DURATION_ARC_TYPES = ((1, 1), (2, 1), (1, 0), (3, 1), (2, 0))


def check_lattice_kernel(compute_arc_posteriors):
    for arc_types in (create_chain_arc_types(2), create_chain_arc_types(3), DURATION_ARC_TYPES):
        arcs = torch.randn(3, 12, 9, len(arc_types))
        arcs[..., 2:][torch.rand(3, 12, 9, len(arc_types) - 2) < 0.3] = LOG_ZERO
        is_final = torch.arange(9) >= torch.tensor([[7], [3], [8]])
        arguments = arcs, torch.tensor([12, 7, 2]), is_final, arc_types
        torch.testing.assert_close(
            compute_arc_posteriors(*arguments),
            forward_backward.compute_arc_posteriors(*arguments),
            atol=1e-5,
            rtol=1e-5,
        )


def check_rna_kernel(function, frame_counts, label_counts, size, vocabulary):
    frame_counts = np.array(frame_counts)
    label_counts = np.array(label_counts)
    max_frames = frame_counts.max()
    max_labels = label_counts.max()
    batch_size = len(frame_counts)
    earliest = np.tile(np.arange(max_labels) + 1, (batch_size, 1))
    ranges = NodeRanges.from_lengths(frame_counts, label_counts, max_frames)
    ranges = ranges.restrict_label_steps(earliest, earliest + max_frames)
    layout = rna.create_node_layout(ranges, torch.randint(1, vocabulary, (batch_size, max_labels)))
    inputs = [
        torch.randn(batch_size * max_frames, 4 * size, requires_grad=True),
        torch.randn(batch_size * (max_labels + 1), 4 * size, requires_grad=True),
        (torch.randn(4 * size, size) / size**0.5).requires_grad_(),
        torch.randn(vocabulary, size),
        torch.randn(batch_size * max_frames, vocabulary),
    ]
    grad_hidden = torch.randn(len(layout.step_rows), size)
    results = []
    for candidate in (function, rna.RNALatticeFunction):
        hidden, arcs = candidate.apply(layout, *inputs)
        results.append((hidden, arcs, torch.autograd.grad(hidden, inputs[:3], grad_hidden)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_triton_kernels_equal_cpu_kernels():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    process = subprocess.run([sys.executable, __file__], env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()[-2000:]


if __name__ == "__main__":
    from harness.lattice import cuda_kernel
    from harness.nets.kernels import rna_cuda

    torch.manual_seed(0)
    check_lattice_kernel(cuda_kernel.compute_arc_posteriors)
    check_rna_kernel(rna_cuda.RNALatticeFunction, [4, 2], [2, 0], size=70, vocabulary=70)
    check_rna_kernel(rna_cuda.RNALatticeFunction, [19], [17], size=6, vocabulary=5)
