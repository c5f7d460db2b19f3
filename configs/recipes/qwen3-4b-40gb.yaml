# Qwen3-4B in both roles, on 8 x A100 40 GB.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
extends: qwen3-4b
hardware: {gpu_gb: 40, gpu_gb_per_second: 1555}
