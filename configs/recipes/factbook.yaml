# SmolLM2 on the World Factbook, on a CPU:
#   rowcall data import factbook SRC --out data/factbook --max-rows 3
#   rowcall launch factbook data=data/factbook
out: runs/factbook
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 1536
  max_tokens: 160
agents: {system: lean, planner_turns: 4, subagent_turns: 4, calls_per_turn: 4, subagents: 24, hits: 1, snippet_chars: 200, page_chars: 1000}
sampling: {temperature: 1, top_p: 1, top_k: 0}  # the distribution that GRPO trains
concurrency: 24
sft:
  tasks: 32
  episodes_per_step: 1
  learning_rate: 1.5e-3
  pack_tokens: 1400
  gradient_checkpointing: false
grpo:
  steps: 200
  minutes: 60
  groups_per_step: 2
  group_size: 4
  learning_rate: 1.0e-4
  pack_tokens: 1400
  gradient_checkpointing: false
  save_steps: 10
eval:
  tasks: 48
