# LibriSpeech train-clean-100 (Panayotov et al., CC BY 4.0). Sized for one GPU a trial.
extends: default
data:
  source: openslr/librispeech_asr
  config: all
  name: librispeech-100
  splits: {train: train.clean.100, dev: validation.clean, test: [test.clean, test.other]}
tokens: {kind: subword, size: 300}
features: {mels: 80}
encoder: {kind: conformer, layers: 12, width: 256, look_ahead_ms: 160, look_back_ms: 2560, dropout: 0.1}
augment: {time_masks_per_second: 0.6, time_mask_ms: 400, frequency_masks: 2, frequency_mask_share: 0.3}
training: {learning_rate: 0.001, batch_size: 32, dev_checks: 20, checkpoint_seconds: 300}
budget: {parameters: 20000000, epochs: 40}
slurm: {memory_gb: 16}
rna: {size: 256}
rnnt: {size: 256}
neural_transducer: {size: 256}
mocha: {size: 256}
las: {size: 256}
hybrid: {size: 256}
