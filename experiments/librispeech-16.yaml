# 15.8 h of LibriSpeech (Panayotov et al., CC BY 4.0), from scratch. For a local copy, add
# data.source=DIRECTORY. Results do not compare with published ones, which train on other splits.
data:
  source: librispeech
  name: librispeech-16
  splits: {train: [train-clean-5, dev-other, test-other], dev: dev-clean, test: test-clean}
recipe: auto
encoder:
  look_ahead_ms: 480
studies:
  families:
    family: [ctc, rna, rnnt, tdt, neural_transducer, mocha, las, hybrid, two_pass, hmm]
    decode.lm: [none, ngram]
