# planner-8b on 8 x A100 40 GB.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
extends: planner-8b
hardware: {gpu_gb: 40, gpu_gb_per_second: 1555}
model: {context: 16384}
partner:
  context: 12288
  serve: {gpus: 4, replicas: 1}
teacher:
  context: 18432
  serve: {gpus: 4, replicas: 2}
grpo: {ranks: 3}
