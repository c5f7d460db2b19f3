# SmolLM2-360M on tables of 20 to 24 rows, with batched fillers, on a CPU:
#   rowcall data import airports --out data/airports
#   rowcall data synth data/airports --out data/airports-small --small
#   rowcall launch airports
data: data/airports-small
out: runs/airports
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
  context: 2048
  max_tokens: 384
agents:
  system: lean
  rows_per_filler: 10
  planner_turns: 4
  subagent_turns: 4
  calls_per_turn: 4
  hits: 1
  snippet_chars: 700
  page_chars: 1500
sampling: {temperature: 0}
concurrency: 8
sft: {tasks: 24, episodes_per_step: 1, pack_tokens: 2048, gradient_checkpointing: false}
runs:
  all-roles:
    stages: [sft]
    sft: {learning_rate: 1.5e-3}
  planner:  # its few tokens are lost among the fillers', so it gets a pass of its own
    stages: [sft, eval]
    roles: planner
    model: {adapter: all-roles}
    sft: {learning_rate: 1.0e-3}
