"""CosyVoice's vocoder (Du et al., 2024), with which the released TASTE speaks."""
