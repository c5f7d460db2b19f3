# The full job on 8 x A100 80 GB. Each run is evaluated and exported.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
# The teacher plays once, for both SFT stages. A fifth of the tasks are questions in free text:
#   rowcall data import musique dgslibisey/MuSiQue --out data/musique
data: data/wikitables-synth
mix: {data/musique: 0.25}
assume: {deep_share: 0.2}
out: runs/pipeline
runs:
  subagent:
    extends: subagent-32b-sft
  planner:
    extends: planner-8b
    partner: {adapter: subagent}
  subagent-grpo:
    extends: subagent-32b-grpo
    model: {adapter: subagent}
    partner: {adapter: planner}
