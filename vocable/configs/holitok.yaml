# HoliTok at the size and with the stages of its paper, for GPUs and a very large corpus.
recipe: holitok
stages: {autoencoder: 500000, bottleneck: 50000}
train:
  steps: 750000
  batch_seconds: 76.8
  lr: 1.0e-4
  beta1: 0.8
  beta2: 0.99
  warmup_steps: 0
  decay_share: 1
  decay_shape: exponential
  clip: 500
  precision: bf16
  strategy: zero2
  activation_checkpointing: true
  compile: true
  valid_every: 5000
  save_every: 5000
