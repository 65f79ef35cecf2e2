"""Language models for shallow fusion, as scorers that any search accepts."""
