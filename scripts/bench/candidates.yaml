# What each side of `rowcall bench learn` tries on the validation tasks: with --data, or by the role of the tiny
# Qwen3 that is trained.
# TRL counts a step in tokens, so the stock trainer's `pack_tokens` is about one group. Its `max_staleness` drops
# samples, where Rowcall's holds rollouts back, so it is set high enough to drop few.
data:
  rowcall:
    - ""  # the recipe as it is
    - grpo.learning_rate=2e-4
    - grpo.temperature=1
  stock:  # the first has TRL's own defaults
    - grpo.learning_rate=1e-6 grpo.temperature=1 grpo.clip_high=0.2 grpo.max_staleness=4 grpo.groups_per_step=1 grpo.pack_tokens=2048
    - grpo.learning_rate=1e-4 grpo.temperature=1 grpo.max_staleness=8 grpo.groups_per_step=3 grpo.pack_tokens=2048 concurrency=16
    - grpo.learning_rate=3e-4 grpo.temperature=0.7 grpo.max_staleness=8 grpo.groups_per_step=3 grpo.pack_tokens=2048 concurrency=16
subagent:
  rowcall:
    - grpo.group_size=2 grpo.learning_rate=4e-4 grpo.max_staleness=3
    - grpo.group_size=2 grpo.learning_rate=7e-4 grpo.max_staleness=5
    - grpo.group_size=4 grpo.learning_rate=7e-4 grpo.max_staleness=2
  stock:
    - grpo.group_size=4 grpo.learning_rate=3e-4 grpo.max_staleness=8 grpo.pack_tokens=4096 concurrency=12
    - grpo.group_size=8 grpo.learning_rate=5e-4 grpo.max_staleness=8 grpo.pack_tokens=6144 concurrency=16
    - grpo.group_size=8 grpo.learning_rate=3e-4 grpo.max_staleness=8 grpo.pack_tokens=4096 concurrency=16
planner:
  rowcall:
    - grpo.group_size=4 grpo.learning_rate=7e-4 grpo.max_staleness=2
    - grpo.group_size=4 grpo.learning_rate=2e-3 grpo.max_staleness=2
    - grpo.group_size=8 grpo.learning_rate=2e-3 grpo.max_staleness=2
  stock:
    - grpo.group_size=4 grpo.learning_rate=7e-4 grpo.max_staleness=8 grpo.pack_tokens=1024 concurrency=8
    - grpo.group_size=4 grpo.learning_rate=2e-3 grpo.max_staleness=8 grpo.pack_tokens=1024 concurrency=8
    - grpo.group_size=2 grpo.learning_rate=1e-3 grpo.max_staleness=8 grpo.pack_tokens=860 concurrency=6
