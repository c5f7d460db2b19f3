# SmolLM2 on Wikipedia tables, on a CPU:
#   rowcall data import wikitables SRC --out data/wikitables --max-rows 3
#   rowcall launch wikitables data=data/wikitables
out: runs/wikitables
assume: {rows: 3, columns: 3, page_chars: 800}  # for `plan`, until the data is there
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 2048
  max_tokens: 256
agents:
  system: lean
  planner_turns: 4
  subagent_turns: 4
  calls_per_turn: 4
  subagents: 24
  searches: 256
  visits: 256
  seconds: 3600
  hits: 1
  snippet_chars: 400
  page_chars: 1500
sampling: {temperature: 0}
concurrency: 24
sft:
  tasks: 36
  episodes_per_step: 1
  learning_rate: 1.5e-3
  pack_tokens: 1400
  gradient_checkpointing: false
grpo:
  steps: 120
  decay_steps: 80
  groups_per_step: 0
  dispatch_tasks: 4
  dispatch_groups: 8
  advantage: positive  # with eight groups a step, RLOO's negative half made this model worse
  temperature: 0.8
  learning_rate: 2.5e-4
  max_staleness: 1
  save_steps: 40
  pack_tokens: 1400
  gradient_checkpointing: false
