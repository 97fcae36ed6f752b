"""A character-level language model: learn to spell the chemical elements, then invent some."""

import numpy as np

import minigrad as mg
from minigrad import nn, optim

WORDS = """
hydrogen helium lithium beryllium boron carbon nitrogen oxygen fluorine neon sodium magnesium
aluminium silicon phosphorus sulfur chlorine argon potassium calcium scandium titanium vanadium
chromium manganese iron cobalt nickel copper zinc gallium germanium arsenic selenium bromine krypton
rubidium strontium yttrium zirconium niobium molybdenum technetium ruthenium rhodium palladium
silver cadmium indium tin antimony tellurium iodine xenon caesium barium lanthanum cerium
praseodymium neodymium promethium samarium europium gadolinium terbium dysprosium holmium erbium
thulium ytterbium lutetium hafnium tantalum tungsten rhenium osmium iridium platinum gold mercury
thallium lead bismuth polonium astatine radon francium radium actinium thorium protactinium uranium
neptunium plutonium americium curium berkelium californium einsteinium fermium mendelevium nobelium
"""
ALPHABET = ".abcdefghijklmnopqrstuvwxyz"  # the dot pads the start of a word and marks its end
CONTEXT = 3


def windows(words):
    """Each run of CONTEXT letters, and the letter that follows it."""
    coded = [[ALPHABET.index(letter) for letter in "." * CONTEXT + word + "."] for word in words]
    runs = np.vstack([np.lib.stride_tricks.sliding_window_view(c, CONTEXT + 1) for c in coded])
    return runs[:, :-1], runs[:, -1]


rng = np.random.default_rng(0)
words = rng.permutation(WORDS.split())
model = nn.Sequential(
    nn.Embedding(len(ALPHABET), 8, seed=rng),
    nn.Flatten(),
    nn.Linear(CONTEXT * 8, 64, bias=False, seed=rng),
    nn.BatchNorm1d(64),
    nn.Tanh(),
    nn.Dropout(0.3, seed=rng),
    nn.Linear(64, len(ALPHABET), seed=rng),
)
history = mg.fit(
    model,
    *windows(words[12:]),
    loss=nn.cross_entropy,
    optimizer=optim.Adam(model.parameters(), lr=0.005, weight_decay=0.003),
    epochs=40,
    batch_size=64,
    seed=rng,
    validation=windows(words[:12]),
)
guessing = np.log(len(ALPHABET))
print(f"{history}; guessing would lose {guessing:.3f}")

model.eval()
for _ in range(10):
    letters = [0] * CONTEXT
    while letter := rng.choice(len(ALPHABET), p=model([letters[-CONTEXT:]]).softmax().data[0]):
        letters.append(letter)
    print("".join(ALPHABET[i] for i in letters[CONTEXT:]))
assert history.validation_loss[-1] < 0.7 * guessing
