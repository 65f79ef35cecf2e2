"""One forward-backward recursion, and the topologies that families and the aligner put in it."""
