"""The training loss keeps decreasing. Early stopping returns the validation loss's minimizer."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import datasets, nn, optim, plot


def compute_results(seed=0):
    training = datasets.moons(80, noise=0.3, seed=seed)
    validation = datasets.moons(1000, noise=0.3, seed=seed + 100)

    def train_classifier(patience):
        mg.manual_seed(seed)
        model = nn.Sequential(
            nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2)
        )
        trainer = mg.Trainer(
            model, optim.Adam(model.parameters(), lr=0.003), batch_size=None, seed=seed
        )
        history = trainer.fit(
            *training,
            epochs=1000,
            validation=validation,
            eval_every=10,
            patience=patience,
            progress=False,
        )
        return trainer, history

    # With patience=100 the run completes all epochs, and then restores its best weights.
    (stopped, history), (overfitted, _) = (
        train_classifier(patience=100),
        train_classifier(patience=None),
    )
    return history, stopped, overfitted, training


def draw_figure(results):
    history, stopped, overfitted, training = results
    figure, axes = plt.subplots(
        1, 3, width_ratios=[4, 3, 3], figsize=(12, 4.6), layout="constrained"
    )
    plot.learning_curves(history, log=False, ax=axes[0]).set_title("The U of the validation loss")
    plot.decision_boundary(stopped, *training, ax=axes[1]).set_title(f"At step {history.best_step}")
    plot.decision_boundary(overfitted, *training, ax=axes[2]).set_title(f"At step {history.steps}")
    axes[0].set_ylim(0, 1)
    axes[0].legend(fontsize="small", loc="upper right")
    for ax in axes[1:]:
        ax.legend(fontsize="small", loc="lower left")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
