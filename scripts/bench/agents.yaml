# The settings of `rowcall bench agents`, sized for two CPU cores and tasks of three rows.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, context: 2048, max_tokens: 160}
agents: {rows_per_filler: 1, planner_turns: 7, subagent_turns: 4, calls_per_turn: 8, subagents: 8, hits: 1, snippet_chars: 200, page_chars: 600}
sampling: {temperature: 0}
concurrency: 16
sft: {tasks: 36, episodes_per_step: 1, learning_rate: 1.5e-3, pack_tokens: 1400, gradient_checkpointing: false}
eval: {tasks: 48}
