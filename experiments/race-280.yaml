# AN4 after 280 s of training on one core, for setting beside another toolkit's result.
data:
  source: an4
budget:
  parameters: 500000
  seconds: 280
decode:
  beam: 10
seeds: [0, 1, 2]
family: [ctc, rnnt, hybrid]
studies:
  families:
    augment.splice: 0.7
  plain:  # characters and no augmentation, to tell the recipe's share from the speed's
    tokens.kind: char
    encoder: {kind: lstm, dropout: 0.15}
    augment:
      tempo: 0
      warp: 0
      gain_db: 0
      tilt_db: 0
      time_masks_per_second: 0
      frequency_masks: 0
