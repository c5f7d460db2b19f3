# SmolLM2-135M as the solver of multi-hop questions, and its search gain. Sized for two CPU cores.
#   rowcall data import hotpotqa hotpotqa/hotpot_qa --out data/multihop
data: data/multihop
out: runs/multihop
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 1024
  max_tokens: 64
agents: {system: lean, planner_turns: 4, calls_per_turn: 1, hits: 1, snippet_chars: 400}
concurrency: 16
sft:
  tasks: 40
  episodes_per_step: 1
  learning_rate: 1.0e-3
  gradient_checkpointing: false
gain: {tasks: 40, searches: 2}
eval: {tasks: 40}
