# What `rowcall demo` runs. Sized for two CPU cores.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 1024
  max_tokens: 128
agents:
  system: lean
  planner_turns: 4
  subagent_turns: 4
  calls_per_turn: 4
  subagents: 6
  searches: 256
  visits: 256
  seconds: 3600
  hits: 1
  snippet_chars: 300
sampling: {temperature: 0}
concurrency: 16
sft:
  tasks: 40
  episodes_per_step: 1
  learning_rate: 1.5e-3
  pack_tokens: 900
  gradient_checkpointing: false
grpo:
  steps: 6
  groups_per_step: 0
  dispatch_tasks: 4
  dispatch_groups: 8
  advantage: positive
  temperature: 0.8
  learning_rate: 1.0e-4
  max_staleness: 1
  pack_tokens: 1024
  gradient_checkpointing: false
eval:
  tasks: 16
