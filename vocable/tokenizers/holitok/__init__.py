"""HoliTok (arXiv 2605.29948): a causal VAE from audio to continuous latents."""
