# The sub-agent of subagent-32b-sft, trained further by LoRA GRPO on FSDP2 under the planner of planner-8b,
# on 8 x A100 80 GB. On 40 GB cards it does not fit in one node.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them,
# and the questions of subagent-32b-sft.
extends: qwen3-4b
mix: {data/musique: 0.25}
assume: {deep_share: 0.2}
out: runs/subagent-32b-grpo
stages: [grpo, eval, export]
roles: subagent
teacher: null
model:
  name: Qwen/Qwen3-32B
  adapter: runs/subagent-32b-sft/sft/adapter
  serve: {gpus: 2, replicas: 2}
partner:
  name: Qwen/Qwen3-8B
  adapter: runs/planner-8b/grpo/adapter
grpo: {steps: 100, groups_per_step: 0, dispatch_tasks: 12, ranks: 3, sharding: fsdp2}
eval: {context: 65536}
