"""Draw the whole gallery, or the figures that you name.

    python examples/lectures/build.py
    python examples/lectures/build.py step_size nesterov --out pictures
    python examples/lectures/build.py --format pdf      # vector files, into ./slides

Each script here has `compute_results()`, and `draw_figure(results)`, which returns a figure. Run a
script by itself to see its figure in a window.
"""

import argparse
import runpy
import time
from pathlib import Path

import matplotlib.pyplot as plt

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
GALLERY_DIRECTORY = SCRIPT_DIRECTORY.parents[1] / "docs" / "gallery"
NAMES = sorted(script.stem for script in SCRIPT_DIRECTORY.glob("*.py") if script.stem != "build")
# No figure is larger than 12 × 6.75 inches, so on a 16:9 slide all text has at least 14 points.
STYLE = {"font.size": 16, "axes.titlesize": "medium", "lines.linewidth": 2, "pdf.fonttype": 42}


@plt.rc_context(STYLE)
def build_figure(name, output_directory, file_format):
    script = runpy.run_path(str(SCRIPT_DIRECTORY / f"{name}.py"))
    results = script["compute_results"]()
    figure = script["draw_figure"](results)
    figure.savefig(output_directory / f"{name}.{file_format}", dpi=80)
    if "save_animation" in script and file_format == "png":
        script["save_animation"](results, output_directory / f"{name}.gif")
    plt.close("all")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png")
    parser.add_argument("--out", type=Path, help="by default docs/gallery for PNG, or else slides")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no figure {unknown.pop()}; choose from {', '.join(NAMES)}")
    plt.switch_backend("agg")
    default = GALLERY_DIRECTORY if arguments.format == "png" else Path("slides")
    (output_directory := arguments.out or default).mkdir(parents=True, exist_ok=True)
    for name in arguments.names or NAMES:
        start_time = time.perf_counter()
        build_figure(name, output_directory, arguments.format)
        print(f"{name:<22}{time.perf_counter() - start_time:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
