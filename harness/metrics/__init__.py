"""Error rates, emission latency and confidence intervals. This package does not import torch."""
