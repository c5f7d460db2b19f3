"""Train with a reward of your own beside Item-F1.

python examples/custom_reward.py small data=data/products out=runs/no-repeats model.adapter=runs/products/sft/adapter
"""

import json
import sys

import rowcall


def repeated_searches(task, episode) -> float:
    """How many searches an agent made that it had made before."""
    repeats = 0
    for agent in episode.agents:
        queries = [call.arguments for turn in agent.turns for call in turn.reply.calls if call.name == "search"]
        repeats += len(queries) - len(set(queries))
    return repeats


if __name__ == "__main__":
    rewards = {"item_f1": 1, f"{__file__}:repeated_searches": -0.02}
    adapter = rowcall.grpo(rowcall.load_config(sys.argv[1], [*sys.argv[2:], {"rewards": rewards}]))
    for step in map(json.loads, (adapter.parent / "metrics.jsonl").read_text().splitlines()):
        print(step["step"], step["item_f1"], step["rewards/repeated_searches"], step["reward"])
