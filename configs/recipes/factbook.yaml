# SmolLM2 on the World Factbook, on a CPU:
#   rowcall data import factbook SRC --out data/factbook --max-rows 3
#   rowcall launch factbook data=data/factbook
extends: wikitables
out: runs/factbook
model: {context: 1536, max_tokens: 160}
agents: {snippet_chars: 200, page_chars: 1000}
sft: {tasks: 32}
grpo: {steps: 40, decay_steps: 0}
validation: {tasks: 24}
eval: {tasks: 48}
