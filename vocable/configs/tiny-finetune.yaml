# Moves a `tiny` model, given as init=, to another voice with minutes of speech.
preset: tiny
train: {steps: 200, lr: 2.0e-3, warmup_steps: 10, valid_every: 50}
