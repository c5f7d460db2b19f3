# SmolLM2-135M on your own tables and documents, on a CPU:
#   rowcall data import table TABLE --docs FOLDER --out data/mine --max-rows 3
#   rowcall launch small data=data/mine
extends: demo
out: runs/small
model: {context: 2048, max_tokens: 256}
agents: {subagents: 24, snippet_chars: 400, page_chars: 1500}
sft: {tasks: 24, epochs: 2, pack_tokens: 1400}
grpo: {pack_tokens: 1400}
