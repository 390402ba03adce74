"""Train a GRU to predict the next character of a text, then sample from it.

    python examples/char_rnn.py [--text FILE]

Without a file it learns sums written out in words, such as "three plus nine is twelve."
"""

import argparse
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import nn, optim

SEQUENCE_LENGTH = 32  # characters in each training sequence
NUMBERS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen",
)  # fmt: skip


def generate_sums(count, rng):
    pairs = rng.integers(10, size=(count, 2))
    return "".join(f"{NUMBERS[a]} plus {NUMBERS[b]} is {NUMBERS[a + b]}.\n" for a, b in pairs)


def sample_text(model, start, count, temperature, rng):
    """Sample characters one at a time, carrying the GRU's state from each to the next."""
    embedding, gru, _, head, _ = model
    codes, state = [start], None
    with mg.no_grad():
        for _ in range(count):
            output, state = gru(embedding([codes[-1:]]), state)
            logits = head(output[0, -1]).astype(np.float64)
            codes.append(rng.choice(len(logits), p=mg.softmax(logits / temperature).numpy()))
    return codes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0.7)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    text = args.text.read_text("utf-8") if args.text else generate_sums(3000, rng)
    if len(text) <= 2 * SEQUENCE_LENGTH:
        parser.error(f"the text needs more than {2 * SEQUENCE_LENGTH} characters")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    end = (len(codes) - 1) // SEQUENCE_LENGTH * SEQUENCE_LENGTH
    X, y = codes[:end].reshape(-1, SEQUENCE_LENGTH), codes[1 : end + 1].reshape(-1, SEQUENCE_LENGTH)

    mg.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(len(alphabet), 16),
        nn.GRU(16, args.hidden, batch_first=True),
        nn.AllOutputs(),
        nn.Linear(args.hidden, len(alphabet)),
        nn.Transpose(1, 2),  # cross_entropy takes the classes along axis 1
    )
    trainer = mg.Trainer(model, optim.Adam(model.parameters(), lr=0.01), clip_grad_norm=1.0, seed=0)
    history = trainer.fit(X, y, epochs=args.epochs, validation=0.1, patience=5)

    print(f"held-out bits per character: {min(history.val_loss) / np.log(2):.2f}\n")
    print("".join(alphabet[sample_text(model, codes[0], 300, args.temperature, rng)]))


if __name__ == "__main__":
    main()
