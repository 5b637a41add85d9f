# For `vocable compare` on a CPU. A tokenizer of words needs a text model's tokens, and borrows GPT-2's.
preset: tiny
text: {source: openai-community/gpt2}
aligned: {distillation: 0, dialogues: 0, hints: true}
train: {steps: 1500, valid_every: 100}
