# The settings of `rowcall bench grpo`. Here `sft` trains all the weights of the starting model.
model: {context: 1024, max_tokens: 96}
agents: {system: lean, planner_turns: 4, subagent_turns: 4, calls_per_turn: 4, subagents: 10, hits: 2}
sampling: {temperature: 1, top_p: 1, top_k: 0}
sft: {epochs: 11, episodes_per_step: 8, learning_rate: 1.5e-3, gradient_checkpointing: false}
grpo:
  steps: 70
  groups_per_step: 4
  group_size: 8
  max_staleness: 1
  reuse: false  # so that rewards are compared at equal numbers of sampled tokens
  learning_rate: 5.0e-4
  keep_best: false
  pack_tokens: 8192
  gradient_checkpointing: false
eval: {tasks: 200}
