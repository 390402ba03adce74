"""Train a small GPT to predict the next character of a text, then sample from it.

    python examples/char_transformer.py [--text FILE] [--prompt TEXT]

Without a file it learns from Newton's Opticks.
"""

import argparse
import lzma
import textwrap
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import nn, optim, schedules

OPTICKS_PATH = Path(__file__).parent / "data" / "opticks.txt.xz"
CONTEXT_LENGTH = 32  # the characters from which the next one is predicted


class GPT(nn.Module):
    """Embeddings of the characters and their positions, causal transformer layers, and logits."""

    def __init__(self, alphabet_size, width, layer_count=2, head_count=4):
        super().__init__()
        self.characters = nn.Embedding(alphabet_size, width)
        self.positions = nn.Embedding(CONTEXT_LENGTH, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, head_count, 4 * width, dropout=0.0, batch_first=True, norm_first=True
            )
            for _ in range(layer_count)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, alphabet_size))
        for embedding in self.characters, self.positions:
            nn.init.normal_(embedding.weight, std=0.2)

    def forward(self, codes):
        x = self.characters(codes) + self.positions(mg.arange(codes.shape[1]))
        for layer in self.layers:
            x = layer(x, is_causal=True)
        return self.head(x)


def compute_loss(logits, codes):
    return nn.cross_entropy(logits.flatten(0, 1), codes.flatten())


def create_examples(codes, stride):
    """Return windows of the text as inputs, and the same windows one character later as targets."""
    windows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT_LENGTH + 1)[::stride]
    return windows[:, :-1], windows[:, 1:]


@mg.no_grad()
def sample_text(model, codes, count, temperature):
    """Append `count` characters to the list `codes`, each drawn given the previous ones."""
    for _ in range(count):
        logits = model(mg.tensor([codes[-CONTEXT_LENGTH:]]))[0, -1]
        codes.append(mg.multinomial(mg.softmax(logits / temperature), 1).item())
    return codes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--prompt", help="the start of the sample; by default that of the text")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--width", type=int, default=64, help="a multiple of 4")
    parser.add_argument("--temperature", type=float, default=0.6)
    args = parser.parse_args()

    data = args.text.read_bytes() if args.text else lzma.decompress(OPTICKS_PATH.read_bytes())
    text = data.decode("utf-8-sig")
    prompt = args.prompt or text[:CONTEXT_LENGTH]
    if len(text) <= 20 * (CONTEXT_LENGTH + 1):
        parser.error(f"the text needs more than {20 * (CONTEXT_LENGTH + 1)} characters")
    if unknown := set(prompt) - set(text):
        parser.error(f"the prompt has characters that the text lacks: {sorted(unknown)}")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    codes, split = codes.astype(np.min_scalar_type(len(alphabet))), len(codes) * 19 // 20

    mg.manual_seed(0)
    model = GPT(len(alphabet), args.width)
    lr = schedules.Warmup(schedules.LinearDecay(1e-2, steps=args.steps), steps=args.steps // 20 + 1)
    adam = optim.AdamW(model.parameters(), lr=lr, weight_decay=0.05)
    trainer = mg.Trainer(model, adam, compute_loss, batch_size=16, seed=0)
    history = trainer.fit(*create_examples(codes[:split], stride=7), max_steps=args.steps)
    scores = trainer.evaluate(*create_examples(codes[split:], stride=CONTEXT_LENGTH))

    print(f"{history.steps} steps in {history.seconds[-1]:.1f} s")
    print(f"held-out bits per character: {scores['loss'] / np.log(2):.2f}\n")
    start = np.searchsorted(alphabet, list(prompt)).tolist()
    for line in "".join(alphabet[sample_text(model, start, 500, args.temperature)]).splitlines():
        print(textwrap.fill(line, 100))


if __name__ == "__main__":
    main()
