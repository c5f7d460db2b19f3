# What `rowcall bench rollout` and `bench update` run on by default. The tiny model knows these 16 tasks by heart.
extends: demo
model: {context: 2048}
sampling: {temperature: 1, top_p: 1, top_k: 0}
concurrency: 32
rollout: {split: train, tasks: 16, trials: 10}  # five times the concurrency, so that the slowest call does not set the pace
grpo: {groups_per_step: 2, group_size: 4, dispatch_groups: 0, advantage: rloo, temperature: 1, keep_best: false}
