# What `rowcall bench rollout` and `bench update` run on by default. The tiny model knows these 16 tasks by heart.
extends: demo
model: {context: 2048}
sampling: {temperature: 1, top_p: 1, top_k: 0}
concurrency: 32
rollout: {split: train, tasks: 16, trials: 10}  # five times the concurrency, so that the slowest call does not set the pace
