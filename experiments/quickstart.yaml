# All seven families on the built-in synthetic corpus. It needs no download.
data:
  source: commands
budget:
  parameters: 500000
  epochs: 16
studies:
  families:
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid]
  window:
    family: neural_transducer
    budget.epochs: 7
    neural_transducer.window_ms: [160, 320, 640]
    neural_transducer.attention: [none, dot, mlp, lstm]
  downsampling:
    family: [ctc, rnnt, las]
    budget.epochs: 7
    encoder.downsampling: [4, 8, 16]
