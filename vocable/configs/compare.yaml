# For `vocable compare` on GPUs and a large corpus. Each tokenizer of frames gets 12.5 positions a second and all of
# its latents, scaled alike. The backbone trains whole, and the head is the one that suits frames and words.
backbone: Qwen/Qwen2.5-0.5B
head: flow
text: {kind: backbone}
layouts: {tts: 6, asr: 2, speech: 1}
speech: {patch_ms: 80, whitening: 0.5, noise: 0.3}
aligned: {distillation: 0}
flow: {width: 1024, layers: 4, draws: 2, steps: 8}
train:
  steps: 100000
  batch_seconds: 2000
  accumulation: 2
  lr: 2.0e-4
  warmup_steps: 1000
  precision: bf16
  strategy: zero2
  compile: true
  valid_every: 1000
  save_every: 1000
