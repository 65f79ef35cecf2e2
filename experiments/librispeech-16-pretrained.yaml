# `librispeech-16` on the frozen, streaming Whisper encoder of `pretrained`.
extends: librispeech-16
encoder:
  pretrained: openai/whisper-base.en
  chunk_ms: 640
  look_ahead_ms: 320
  layers: 3
studies:
  families:
    family: [ctc, rna, rnnt, tdt, neural_transducer, mocha, las, hybrid, two_pass, hmm]
    decode.lm: [none, ngram]
  full_context:
    family: [ctc, hybrid]
    encoder.chunk_ms: null
  baselines:
    family: pretrained
    pretrained.model: [openai/whisper-tiny, facebook/wav2vec2-base-960h]
