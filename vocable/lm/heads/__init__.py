"""Speech heads. Each has a loss, a sampler and a score."""
