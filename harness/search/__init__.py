"""Batched, resumable beam searches over one beam structure, and the scorers that they sum."""
