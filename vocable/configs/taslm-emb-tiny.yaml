# TASLM-emb: the same, but it predicts each word's latent.
preset: taslm-token-tiny
head: gaussian
gaussian: {mlp: false, shared_variance: true, l1_weight: 0, l2_weight: 0.5, kl_weight: 0.5, flux_weight: 0, temperature: 0.3}
