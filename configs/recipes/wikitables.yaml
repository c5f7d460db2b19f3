# SmolLM2 on Wikipedia tables, on a CPU:
#   rowcall data import wikitables SRC --out data/wikitables --max-rows 3
#   rowcall launch wikitables data=data/wikitables
out: runs/wikitables
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 2048
  max_tokens: 256
agents: {system: lean, planner_turns: 4, subagent_turns: 4, calls_per_turn: 4, subagents: 24, hits: 1, snippet_chars: 400, page_chars: 1500}
sampling: {temperature: 0}
concurrency: 24
sft:
  tasks: 36
  episodes_per_step: 1
  learning_rate: 1.5e-3
  pack_tokens: 1400
  gradient_checkpointing: false
grpo:
  steps: 4
  groups_per_step: 2
  group_size: 4
  learning_rate: 1.0e-4
  pack_tokens: 1400
  gradient_checkpointing: false
eval:
  tasks: 32
