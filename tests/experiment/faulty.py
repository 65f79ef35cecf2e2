"""A user's family that fails in the way that its `fault` option names."""

import os
import signal

import torch

from harness.families.ctc import CTC, CTCOptions


class FaultyOptions(CTCOptions):
    fault: str = "none"


class Faulty(CTC):
    Options = FaultyOptions

    def loss(self, encoded, targets):
        fault = self.options.fault if targets.progress > 0.5 else "none"
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if fault == "bug":
            raise ValueError("=cmd|<b>\\input{x}")
        return super().loss(encoded, targets) * (torch.nan if fault == "nan" else 1)
