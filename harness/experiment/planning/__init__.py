"""Resolve sweep points into trials, with their keys and shared corpus artifacts."""
