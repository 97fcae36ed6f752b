"""A small grid search: the starting scale decides whether XOR is learned, and width how surely."""

from pathlib import Path

from minigrad.models import sweep

result = sweep(init_scale=[0.01, 1, 10], hidden_size=[2, 4], seeds=100)
print(result)

Path("out").mkdir(exist_ok=True)
result.plot().figure.savefig("out/xor_experiments.png", dpi=130)
assert result.rows[0]["solved"] == 0 and result.rows[3]["solved"] > 90
