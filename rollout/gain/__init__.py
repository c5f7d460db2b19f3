"""The search gain Δ(x): measuring it, predicting it, gating on it and training on it."""
