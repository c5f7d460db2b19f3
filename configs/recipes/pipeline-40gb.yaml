# The sub-agent's SFT and the planner, on 8 x A100 40 GB.
# Tasks, corpus and teacher are those of qwen3-4b, whose file has the commands that get them.
data: data/wikitables-synth
out: runs/pipeline
runs:
  subagent:
    extends: subagent-32b-sft-40gb
  planner:
    extends: planner-8b-40gb
    partner: {adapter: subagent}
