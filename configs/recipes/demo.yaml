# What `rowcall demo` runs. Sized for two CPU cores.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 1024
  max_tokens: 128
agents: {system: lean, planner_turns: 4, subagent_turns: 4, calls_per_turn: 4, subagents: 6, hits: 1, snippet_chars: 300}
sampling: {temperature: 0}
concurrency: 16
sft:
  tasks: 40
  episodes_per_step: 1
  learning_rate: 1.5e-3
  pack_tokens: 900
  gradient_checkpointing: false
grpo:
  steps: 2
  groups_per_step: 2
  group_size: 4
  max_staleness: 1
  learning_rate: 5.0e-5
  pack_tokens: 1024
eval:
  tasks: 16
