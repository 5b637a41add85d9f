# A small HoliTok at 16 kHz that learns from an hour or two of speech on a CPU.
# Critics would take most of its time, so it has none.
recipe: holitok
crop_seconds: 1
clip_seconds: 3.6
codec:
  sample_rate: 16000
  width: 48
  strides: [4, 4, 4, 10]
  encoder_channels: [8, 16, 32, 64, 128]
  encoder_units: 2
  lstm_layers: 1
  decoder_channels: 128
  kernels: [5]
  dilations: [1, 3]
semantic: {width: 96, layers: 2, heads: 2, hidden: 256}
teachers:
  frames: facebook/wav2vec2-base-960h
  frame_layer: 8
  speaker: facebook/wav2vec2-base-960h
  speaker_layer: 0
  language_model: HuggingFaceTB/SmolLM2-135M-Instruct
  train_language_model: false
  pooled_frames: 4
  supervised_share: 0.2
losses: {adversarial: 0, features: 0, frames: 100, flow_width: 32}
stages: {autoencoder: 3000, bottleneck: 300}
train:
  steps: 4500
  batch_seconds: 8
  optimizer: muon
  lr: 4.0e-3
  warmup_steps: 30
  decay_share: 0.6
  clip: 0
  valid_every: 500
  save_every: 500
