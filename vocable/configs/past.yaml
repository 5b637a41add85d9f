# The PAST tokenizer at the size and with the recipe of its paper, for GPUs and about a thousand hours.
recipe: past
train:
  steps: 400000
  batch_seconds: 240
  accumulation: 2  # All 80 crops at once overflow a card of 80 GB.
  lr: 3.0e-4
  beta1: 0.5
  beta2: 0.9
  weight_decay: 0
  warmup_steps: 4000
  decay_share: 0.99
  decay_shape: cosine
  clip: 0
  average: 0.99
  valid_every: 2000
  save_every: 2000
