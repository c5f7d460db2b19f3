# Qwen3-4B in both roles, on one A100 80 GB, which serves and trains at once.
# Tasks and corpus are those of qwen3-4b, whose file has the commands that get them. The teacher is Qwen3-14B.
extends: qwen3-4b
hardware: {gpus: 1, colocate: true}
model:
  serve: {replicas: 1, memory: 0.5}
teacher:
  name: Qwen/Qwen3-14B
  serve: {gpus: 1, replicas: 1}
concurrency: 32
sft: {tasks: 500, episodes_per_step: 8, ranks: 1}
grpo: {groups_per_step: 2, dispatch_tasks: 8, ranks: 1}
