# The sub-agent's SFT and the planner, on 8 x A100 40 GB.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
# The teacher plays once, for both SFT stages. A fifth of the tasks are questions in free text:
#   rowcall data import musique dgslibisey/MuSiQue --out data/musique
data: data/wikitables-synth
mix: {data/musique: 0.25}
assume: {deep_share: 0.2}
out: runs/pipeline
teacher: {context: 18432}
runs:
  subagent:
    extends: subagent-32b-sft-40gb
  planner:
    extends: planner-8b-40gb
    partner: {adapter: subagent}
