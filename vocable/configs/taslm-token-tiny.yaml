# TASLM-token on a 135M backbone, from about an hour of speech, on a CPU. Set tokenizer= to a trained TASTE.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
tune: lora
lora: {rank: 8, alpha: 2}
head: codes
text: {kind: backbone}
layouts: {aligned: 1}
aligned: {distillation: 1, text_weight: 2}
codes: {train_codebooks: false, temperature: 0}
train:
  steps: 300
  batch_seconds: 40
  lr: 2.0e-3
  warmup_steps: 10
  decay_share: 0.6
  valid_every: 100
