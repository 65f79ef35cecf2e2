"""From a transcriber and a test set to its metrics and its table of utterances."""
