"""Load, validate and expand experiment files."""
