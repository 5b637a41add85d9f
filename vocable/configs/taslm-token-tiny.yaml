# TASLM-token on a 135M backbone, from about an hour of speech, on a CPU. Set tokenizer= to a trained TASTE.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
tune: lora
lora: {rank: 8, alpha: 2}
head: codes
text: {kind: backbone}
layouts: {aligned: 1}
aligned: {gate: 1.5, distillation: 1, text_weight: 4, dialogues: 0.25, hints: true}
codes: {train_codebooks: false, by_distance: true, temperature: 0.3}
train:
  steps: 200
  batch_seconds: 40
  lr: 2.0e-3
  warmup_steps: 10
  decay_share: 0.8
  valid_every: 100
