"""Train an MLP on scikit-learn's 8×8 handwritten digits, with the training loop written out."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from minigrad import nn, optim

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

rng = np.random.default_rng(0)
model = nn.MLP([64, 64, 10], seed=rng)
optimizer = optim.Adam(model.parameters(), lr=0.005)

for epoch in range(30):
    for batch in np.array_split(rng.permutation(len(X)), 40):
        loss = nn.cross_entropy(model(X[batch]), y[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch % 5 == 0:
        print(f"epoch {epoch:2}  loss {nn.cross_entropy(model(X), y):.4f}")

accuracy = np.mean(model(X_test).argmax(1) == y_test)
print(f"{accuracy:.1%} of {len(y_test)} held-out digits are right")
assert accuracy >= 0.96
