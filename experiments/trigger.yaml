# A small detector beside the streaming recognisers, all listening for "seven". The synthetic corpus
# has "seventy" and "seventeen" to fall for. For real speech, add data.source=fsdd.
extends: quickstart
evaluation:
  trigger_word: seven
studies:
  families:
    family: [ctc, rna, rnnt, neural_transducer, mocha, hmm]
  detector:
    family: trigger
    budget.parameters: 50000
    encoder.layers: 4
