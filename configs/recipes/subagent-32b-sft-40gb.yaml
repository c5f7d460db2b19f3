# subagent-32b-sft on 8 x A100 40 GB, which leaves room for 12k tokens.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
extends: subagent-32b-sft
hardware: {gpu_gb: 40, gpu_gb_per_second: 1555}
model:
  context: 12288
  serve: {gpus: 4, replicas: 2}
teacher:
  context: 16384
  serve: {gpus: 4, replicas: 2}
eval: {context: null}
sft: {pack_tokens: 12288}
