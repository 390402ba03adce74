"""Momentum and Adam in a curved valley, with sliders.

python examples/explorer.py
python examples/explorer.py --gif docs/explorer.gif    # record the sliders as they move
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from minigrad import plot, problems

METHODS = {"momentum": {"lr": 0.003, "momentum": 0}, "adam": {"lr": 0.01}}


def record_animation(explorer, path):
    """Move two sliders and the start there and back, and save the frames as a GIF."""
    momentum, adam = explorer.sliders.values()
    angles = np.linspace(0, 2 * np.pi, 30)
    loop = explorer.start + np.column_stack([1 - np.cos(angles), -0.2 * np.sin(angles)])
    movements = [
        (momentum["momentum"].set_val, 1 - np.geomspace(1, 0.03, 18)),
        (momentum["momentum"].set_val, 1 - np.geomspace(0.03, 0.13, 8)),
        (adam["lr"].set_val, np.geomspace(0.01, 0.2, 16)),
        (explorer.set_start, loop),
    ]
    canvas, frames, milliseconds = explorer.figure.canvas, [], []
    explorer.figure.set_dpi(80)
    canvas.draw()
    for change, values in movements:
        for value in values:
            change(value)
            frames.append(np.array(canvas.buffer_rgba())[..., :3])
        milliseconds += [130] * (len(values) - 1) + [700]
    # One palette for all frames lets the file store only the pixels that change.
    strip, (height, width, _) = Image.fromarray(np.vstack(frames)).quantize(128), frames[0].shape
    first, *others = (strip.crop((0, y, width, y + height)) for y in range(0, strip.height, height))
    first.save(path, save_all=True, append_images=others, duration=milliseconds, loop=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gif", help="write an animation to this file, and open no window")
    if gif_path := parser.parse_args().gif:
        plt.switch_backend("agg")
    explorer = plot.explore(
        problems.Valley(), METHODS, bounds=[(-1.7, 1.6), (-0.7, 1.5)], steps=150, resolution=400
    )
    if gif_path:
        record_animation(explorer, gif_path)
    else:
        plt.show()
