# AN4: 42 minutes of real speech, with spelled names, numbers and commands. The studies take about
# four core-hours together. For one of them: harness run an4 --study families
data:
  source: an4
augment:
  splice: 0.7  # word order carries little here
budget:
  parameters: 500000
  audio_hours: 36
studies:
  families:
    family: &all [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid, hmm]
    seeds: [0, 1, 2]
  equal_time:
    family: *all
    budget.seconds: 280
  aids:
    family: *all
    budget.audio_hours: &sweep 16
    aids: [true, false]
  window:
    family: neural_transducer
    budget.audio_hours: *sweep
    neural_transducer.window_ms: [160, 320, 640]
    neural_transducer.attention: [none, dot, lstm]
  encoders:
    family: ctc
    budget.audio_hours: *sweep
    encoder.kind: [conv, tdnn, lstm, blstm, transformer, conformer]
  las_attention:  # with the aids off too, since they suit only location-aware attention
    family: las
    budget.audio_hours: *sweep
    las.attention: [dot, additive, location]
    aids: [true, false]
  ctc_weight:
    family: hybrid
    budget.audio_hours: *sweep
    hybrid.ctc_weight: [0.1, 0.3, 0.7]
    hybrid.decode_ctc_weight: [0.0, 0.3, 0.6, 1.0]
  mocha_chunk:
    family: mocha
    budget.audio_hours: *sweep
    mocha.chunk: [1, 2, 4, 8]
  tokens:
    family: [ctc, rnnt, las]
    budget.audio_hours: *sweep
    tokens.kind: [char, subword, word]
  train_hours:
    family: [ctc, las, hybrid]
    budget.audio_hours: *sweep
    data.train_hours: [0.15, 0.3, null]
  unspliced:
    family: [ctc, rnnt]
    budget.audio_hours: *sweep
    augment.splice: 0
    rnnt.ctc_weight: [0, 0.3]
  # Splicing would hide word order, and whole words would hide spelling. So the last two studies use
  # characters and no splicing. Their only aid is the word times, which every family gets.
  language_model:
    family: [ctc, rna, rnnt, las, hybrid]
    budget.audio_hours: *sweep
    tokens.kind: char
    augment.splice: 0
    rna.direct_path: false
    rnnt.ctc_weight: 0
    las: &plain_attention {coverage: false, label_smoothing: 0}
    hybrid: *plain_attention
    decode.beam: [1, 8]
    decode.lm: [none, ngram, neural]
  downsampling:
    family: [ctc, rnnt, las]
    budget.audio_hours: *sweep
    tokens.kind: char
    augment.splice: 0
    rnnt.ctc_weight: 0
    las: *plain_attention
    decode.beam: 8
    encoder.downsampling: [4, 8, 16]
