# MELLE's model on HoliTok's latents: 12 layers from scratch, a Gaussian head and a post-net. For GPUs and a large corpus.
tokenizer: holitok-base
head: gaussian
scratch: {layers: 12, width: 1024, heads: 16, feedforward: 2816}
text: {kind: phones}
layouts: {tts: 1}
speech: {whitening: 1, noise: 0.3}
gaussian: {width: 1024, postnet_layers: 5, kl_start: 10000}
train:
  steps: 400000
  batch_seconds: 2000
  accumulation: 2
  lr: 5.0e-4
  warmup_steps: 32000
  precision: bf16
  strategy: zero2
  compile: true
  valid_every: 1000
  save_every: 1000
