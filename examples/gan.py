"""Train a generative adversarial network on a ring of eight Gaussians, with the step under `jit`.

    python examples/gan.py [--steps 6000] [--picture gan.png]

One compiled call updates the discriminator, then the generator, and then an exponential moving
average of the generator's weights, from which the samples are drawn.
"""

import argparse
import copy
import time

import numpy as np

import minigrad as mg
from minigrad import nn, optim

ANGLES = np.arange(8) * np.pi / 4
CENTERS = 2 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
SPREAD, NOISE_SIZE, BATCH_SIZE = 0.1, 8, 128


def create_network(input_size, output_size):
    hidden = nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(64, output_size))


def sample_ring(rng, count):
    return (rng.choice(CENTERS, count) + rng.normal(0, SPREAD, (count, 2))).astype(np.float32)


def generate_samples(generator, count):
    return generator(mg.randn(count, NOISE_SIZE, dtype=np.float32))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--picture", default="gan.png", help='the output file, or "" for none')
    args = parser.parse_args()

    mg.manual_seed(0)
    generator, discriminator = create_network(NOISE_SIZE, 2), create_network(2, 1)
    average = copy.deepcopy(generator).requires_grad_(False)
    generator_adam = optim.Adam(generator.parameters(), 1e-3, betas=(0.5, 0.999))
    discriminator_adam = optim.Adam(discriminator.parameters(), 2e-3, betas=(0.5, 0.999))

    @mg.jit
    def run_step(real):
        fake = generate_samples(generator, len(real))

        # softplus(-z) = -log σ(z), and softplus(z) = -log(1 - σ(z))
        discriminator_adam.zero_grad()
        losses = mg.softplus(-discriminator(real)) + mg.softplus(discriminator(fake.detach()))
        losses.mean().backward()
        discriminator_adam.step()

        generator_adam.zero_grad()
        mg.softplus(-discriminator(fake)).mean().backward()
        generator_adam.step()

        with mg.no_grad():
            for mean, p in zip(average.parameters(), generator.parameters()):
                mean += 0.01 * (p - mean)

    rng, start = np.random.default_rng(0), time.perf_counter()
    for _ in range(args.steps):
        run_step(sample_ring(rng, BATCH_SIZE))
    print(f"seconds: {time.perf_counter() - start:.1f}")

    samples = generate_samples(average, 2000).numpy()
    is_near = np.linalg.norm(samples[:, None] - CENTERS, axis=2) < 3 * SPREAD
    print(f"samples within three deviations of a center: {is_near.any(1).mean():.1%}")
    print(f"centers with samples: {(is_near.mean(0) > 0.02).sum()}")

    if args.picture:
        import matplotlib.pyplot as plt

        figure, ax = plt.subplots(figsize=(5, 5), layout="constrained")
        ax.scatter(*sample_ring(rng, 2000).T, s=4, color="0.7", label="data")
        ax.scatter(*samples.T, s=4, alpha=0.5, label="generator")
        ax.set(aspect="equal", xlabel="x₁", ylabel="x₂")
        ax.legend(loc="center", markerscale=3)
        figure.savefig(args.picture)


if __name__ == "__main__":
    main()
