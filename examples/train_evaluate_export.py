"""Train by SFT and GRPO, compare the stages on held-out tasks, and export the result.

python examples/train_evaluate_export.py small data=data/products out=runs/products
"""

import sys

import rowcall

config = rowcall.load_config(sys.argv[1], sys.argv[2:])
rowcall.sft(config)
adapter = rowcall.grpo(config)

for stage, summary in rowcall.evaluate(config).models.items():
    print(f"{stage}: Item-F1 {summary.item_f1:.3f}")
print("Exported to", rowcall.export(adapter, config.out / "export"))
