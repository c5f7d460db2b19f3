# Qwen3-4B in both roles on WideSeek-R1's tasks and corpus, and then on WideSearch, on 8 x A100 80 GB.
#   rowcall data import wideseek RLinf/WideSeek-R1-train-data --docs RLinf/Wiki-2018-Corpus --out data/wideseek
#   rowcall data import widesearch ByteDance-Seed/WideSearch --out data/widesearch
#   export SERPER_API_KEY=...  # WideSearch is played on the live web
#   rowcall launch wideseek-4b
# The teacher is that of qwen3-4b, and the judge is WideSeek-R1's. `launch` downloads and serves both.
extends: qwen3-4b
data: data/wideseek
out: runs/wideseek-4b
assume: {rows: 30, eval_rows: 80, columns: 6, deep_share: 0.5, page_chars: 4500}
model:
  serve: {replicas: 4}
teacher:
  serve: {gpus: 2, replicas: 3}
judge: {name: Qwen/Qwen3-30B-A3B-Instruct-2507, api: tokens}
agents: {rows_per_filler: 5}  # whole articles fill a context sooner
sft: {tasks: 800, teacher_trials: 1}
grpo: {steps: 300, groups_per_step: 2, dispatch_tasks: 12, ranks: 3, save_steps: 25}
validation: {tasks: 64}
eval:
  data: data/widesearch
  search: {engine: serper}
  trials: 1
