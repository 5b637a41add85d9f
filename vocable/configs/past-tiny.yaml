# A small PAST that learns from an hour or two of speech on a CPU. Critics would take most of its time, so it has none.
recipe: past
dropout: 0
codec:
  filters: 8
  width: 32
  codebook_size: 256
  lstm_layers: 1
  transformer: {width: 64, depth: 2, heads: 2, hidden: 128, window: 50, overlap: 16}
# At the weights of the paper, the heads would take so much of this small encoder that its sound suffers.
losses: {adversarial: 0, features: 0, characters: 3, phones: 1.25, character_width: 64}
train:
  steps: 3000
  batch_seconds: 8
  optimizer: muon
  lr: 6.0e-3
  warmup_steps: 50
  decay_share: 0.6
  clip: 0
  valid_every: 500
  save_every: 500
