# A Qwen3-8B planner by SFT and then GRPO, against the sub-agent of subagent-32b-sft, on 8 x A100 80 GB.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
extends: qwen3-4b
out: runs/planner-8b
roles: planner
model:
  name: Qwen/Qwen3-8B
  serve: {replicas: 1}
partner:
  name: Qwen/Qwen3-32B
  adapter: runs/subagent-32b-sft/sft/adapter
  serve: {gpus: 2, replicas: 3}  # sub-agents sample nearly all the tokens
grpo: {steps: 150, dispatch_groups: 0, ranks: 1}
