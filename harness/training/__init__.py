"""Budgets, sizing, the optimizer and the training loop."""
