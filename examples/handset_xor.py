"""Three step units compute XOR: the hidden two move the points to where one line parts them."""

from pathlib import Path

import matplotlib.pyplot as plt

from minigrad.models import gate, handset_xor, plot_decision_boundary, plot_hidden_space

X, Y = gate("xor")
net = handset_xor()
H1, H2 = net.hidden(X)
print("H1, NAND:      ", H1)
print("H2, OR:        ", H2)
print("H1 + H2 > 1.5: ", net.predict(X)[0], "is XOR")
print("H1 - H2 > 0.5: ", (H1 - H2 > 0.5).astype(int), "is not")

figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.7), layout="constrained")
plot_decision_boundary(net, X, Y, ax=left)
plot_hidden_space(net, X, Y, ax=right).set(xlabel="H1 (NAND)", ylabel="H2 (OR)")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/handset_xor.png", dpi=130)
assert (net.predict(X) == Y).all()
