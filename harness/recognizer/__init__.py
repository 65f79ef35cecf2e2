"""A whole model, from samples to words."""
