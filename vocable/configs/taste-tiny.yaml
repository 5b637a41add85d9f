# A small TASTE that learns one voice from about an hour of speech, on a CPU.
recipe: taste
text: {kind: phones}
taste:
  whisper: openai/whisper-tiny
  decoder: parallel
  width: 8
  codebook_size: 256
  speaker_width: 16
  aggregator: {shallow_layer: 1, depth: 1, frozen_depth: 0, timed: true}
  parallel: {text_width: 128, text_layers: 3, width: 256, layers: 4, dropout: 0.2}
stages: {text: 150, continuous: 150}
withhold: {words: 0.2, levels: 0.25}
train:
  steps: 1400
  batch_seconds: 40
  optimizer: muon
  lr: 4.0e-3
  weight_decay: 0.1
  warmup_steps: 20
  decay_share: 0.6
  valid_every: 200
  save_every: 200
