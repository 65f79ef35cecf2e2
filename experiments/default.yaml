# For a corpus of your own, from scratch: harness run default data.source=DIRECTORY
# The budget, tokens, batches and language model follow from the corpus's size and vocabulary.
recipe: auto
studies:
  families:
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid]
