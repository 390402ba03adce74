"""As a network trains, its negative curvature shrinks and a few outlier eigenvalues appear."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import curvature, datasets, nn, optim, plot

X, Y = (part[:500] for part in datasets.digits())


def compute_results(seed=0):
    mg.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))
    trainer = mg.Trainer(model, optim.SGD(model.parameters(), lr=0.1), seed=seed)
    spectra = {}
    for name, epochs in {"at the start": 0, "after 3 epochs": 3, "after 30 epochs": 27}.items():
        if epochs:
            trainer.fit(X, Y, epochs=epochs, progress=False)
        spectra[name] = curvature.spectrum(curvature.hessian(model, nn.cross_entropy, X, Y))
    return spectra, model


def draw_figure(results):
    spectra, model = results
    figure, axes = plt.subplot_mosaic(
        [[name, "landscape"] for name in spectra], figsize=(12, 6.6), layout="constrained"
    )
    x_limits = [
        min(v[0] for v, _ in spectra.values()) - 0.1,
        max(v[-1] for v, _ in spectra.values()) + 0.1,
    ]
    for name, spectrum in spectra.items():
        ax = plot.spectrum({name: spectrum}, ax=axes[name])
        ax.set(xlim=x_limits, ylim=(1e-5, 10), yticks=[1e-4, 1e-2, 1], ylabel="fraction")
        ax.set_title(ax.get_legend_handles_labels()[1][0])
        ax.get_legend().remove()
    plot.landscape(model, nn.cross_entropy, X, Y, ax=axes["landscape"])
    axes["landscape"].set(title="A plane through the trained weights", aspect="auto")
    axes["landscape"].locator_params(nbins=4)
    figure.get_layout_engine().set(wspace=0.06)
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
