# Qwen3.5-4B in both roles, on 8 x A100 80 GB.
# Tasks and corpus are those of qwen3-4b, whose file has the commands that get them. The teacher is Qwen3.6-27B.
extends: qwen3-4b
out: runs/qwen3.5-4b
model:
  name: Qwen/Qwen3.5-4B
teacher:
  name: Qwen/Qwen3.6-27B
