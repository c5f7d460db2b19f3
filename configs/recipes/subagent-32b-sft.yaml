# A Qwen3-32B sub-agent by LoRA SFT on DeepSpeed ZeRO-3, at up to 32k tokens, on 8 x A100 80 GB.
# It learns to do without thinking what its teacher does with it, at the best of three tries. It is evaluated at 64K.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
# A fifth of its tasks are questions in free text:
#   rowcall data import musique dgslibisey/MuSiQue --out data/musique
extends: qwen3-4b
mix: {data/musique: 0.25}
assume: {deep_share: 0.2}
out: runs/subagent-32b-sft
stages: [sft, eval, export]
roles: subagent
model:
  name: Qwen/Qwen3-32B
  serve: {gpus: 2, replicas: 4}
sft: {epochs: 1, sharding: zero3, learning_rate: 1.0e-4, pack_tokens: 32768}
eval: {context: 65536}
