# Qwen3-4B in both roles, on 8 x A100 80 GB. The other GPU recipes extend this one.
#
# Tasks and corpus: Wikipedia tables, the large tasks that `synth` makes of them, and the pages that they link to.
#   git clone https://github.com/wenhuchen/WikiTables-WithLinks
#   rowcall data import wikitables WikiTables-WithLinks --out data/wikitables
#   rowcall data synth data/wikitables --out data/wikitables-synth --kinds wide,large
# Teacher: Qwen3-32B, thinking, with the best of three episodes kept. `launch` downloads and serves it.
#   pip install -e ".[vllm,deepspeed]"
#   rowcall launch qwen3-4b
data: data/wikitables-synth
out: runs/qwen3-4b
hardware: {gpus: 8, gpu_gb: 80}
assume: {rows: 24, columns: 3, page_chars: 800}  # for `plan`, until the data is there
model:
  name: Qwen/Qwen3-4B
  serve: {replicas: 3}
teacher:
  name: Qwen/Qwen3-32B
  thinking: true
  max_tokens: 4096
  serve: {gpus: 4, replicas: 2}
concurrency: 256
lora: {rank: 32, alpha: 32}
sft: {tasks: 2000, teacher_trials: 3, epochs: 2, episodes_per_step: 32, ranks: 8}
grpo:
  steps: 300
  groups_per_step: 12  # whole episodes, for the planner
  dispatch_groups: 16  # and agents played again on their own
  dispatch_tasks: 16
  ranks: 5
  save_steps: 20
  token_price: 0.001
validation: {tasks: 100, trials: 1}
eval: {tasks: 200, trials: 2}
