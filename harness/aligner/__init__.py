"""Reference word times: the corpus's own, or a forced alignment that all families share."""
