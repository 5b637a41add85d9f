# HoliTok's unified model, Unite: the tokenizer's own semantic encoder, trained on, in place of the patch encoder.
preset: ardit-base
tokenizer: holitok-unite
adapter: {kind: semantic}
