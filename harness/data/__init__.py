"""From a corpus as people have it to batches of features and tokens."""
