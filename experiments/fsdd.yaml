# Strings of real spoken digits. Its test speakers are also in training.
data:
  source: fsdd
features:
  high_hz: 4000  # it was recorded at 8 kHz
augment:
  splice: 0.7
budget:
  parameters: 500000
  audio_hours: 12
studies:
  families:
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid, hmm]
    seeds: [0, 1, 2]
  look_ahead:
    family: [ctc, rnnt]
    encoder.look_ahead_ms: [0, 120, 320]
  delay_penalty:
    family: [ctc, rnnt]
    ctc.delay_penalty: [0, 2, 8]
    rnnt.delay_penalty: [0, 2, 8]
  trigger:
    family: [ctc, rna, rnnt, neural_transducer, mocha, hmm]
    evaluation.trigger_word: seven
  detector:
    family: trigger
    evaluation.trigger_word: seven
    budget.parameters: 50000
    encoder.layers: 4
