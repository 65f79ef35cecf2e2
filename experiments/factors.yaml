# A study for each design choice, on AN4. Run one at a time: harness run factors --study encoders
# For another corpus, add data.source=FOLDER.
extends: an4
budget:
  audio_hours: 20
studies:
  families:
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid, hmm]
  tuned:
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid, hmm]
    budget.tuning_trials: 3
  aids:
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid, hmm]
    aids: [true, false]
  encoders:
    family: ctc
    encoder.kind: [conv, tdnn, lstm, blstm, transformer, conformer]
  self_attention:
    family: ctc
    encoder.kind: [transformer, conformer]
    encoder.self_attention: [truncated, full]
  attention_reach:
    family: ctc
    encoder.kind: transformer
    encoder.look_back_ms: [160, 1280]
    encoder.look_ahead_ms: [0, 240]
  downsampling_method:
    family: ctc
    encoder.downsampling_method: [stack, conv, pyramid, pooling]
  downsampling:  # with characters, since words leave room at any frame rate
    family: [ctc, rnnt, las]
    tokens.kind: char
    augment.splice: 0
    encoder.downsampling: [4, 8, 16]
  las_attention:
    family: las
    aids: false  # they suit location-aware attention, and hold the others back
    las.attention: [none, dot, additive, location, windowed]
  las_context:
    family: las
    las.context: [next, current, both]
  teacher_forcing:
    family: [las, hybrid]
    las.teacher_forcing: [0.7, 1.0]
    hybrid.teacher_forcing: [0.7, 1.0]
  ctc_weight:
    family: hybrid
    hybrid.ctc_weight: [0.2, 0.5, 0.8]
    hybrid.decode_ctc_weight: [0.0, 0.3, 0.6, 1.0]
  mocha_chunk:
    family: mocha
    mocha.chunk: [1, 2, 4, 8]
  mocha_aids:
    family: mocha
    mocha:
      - {}
      - {resume_after: false}
      - {label_smoothing: 0}
      - {boundary_weight: 0}
      - {boundary_weight: 0, quantity_weight: 1}
      - {boundary_weight: 0, quantity_weight: 1, stable_emit: 0.1}
      - {boundary_weight: 0, ctc_weight: 0.3}
  window:
    family: neural_transducer
    neural_transducer.window_ms: [160, 320, 640]
    neural_transducer.attention: [none, dot, mlp, lstm]
  window_reach:
    family: neural_transducer
    neural_transducer.look_back_ms: [0, 320]
    neural_transducer.look_ahead_ms: [0, 160]
  window_alignments:
    family: neural_transducer
    neural_transducer.alignments: [aligner, search]
  history:
    family: [rna, neural_transducer]
    rna.history: [alignment, labels]
    neural_transducer.history: [alignment, labels]
  predictor:
    family: rnnt
    rnnt.predictor: [stateless, lstm]
    rnnt.pretraining_steps: [null, 500]
  fast_emit:
    family: [rna, rnnt]
    rna.fast_emit: [0, 0.01, 0.1]
    rnnt.fast_emit: [0, 0.01, 0.1]
  delay_penalty:
    family: [ctc, rnnt]
    ctc.delay_penalty: [0, 2, 8]
    rnnt.delay_penalty: [0, 2, 8]
  tokens:
    family: [ctc, rnnt, las]
    tokens.kind: [char, subword, word, phoneme]
  train_hours:
    family: [ctc, las, hybrid]
    data.train_hours: [0.15, 0.3, 0.6]
  search:
    family: [rnnt, mocha, las]
    decode.beam: [1, 4, 16]
    decode.length_exponent: [0.0, 0.5, 1.0]
  language_model:  # with characters and no splicing, which would hide what a model knows of text
    family: [ctc, rna, rnnt, neural_transducer, mocha, las, hybrid, hmm]
    tokens.kind: char
    augment.splice: 0
    decode.beam: 8
    decode.lm: [none, ngram, neural]
