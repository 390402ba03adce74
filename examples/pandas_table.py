"""Predict one column of a CSV file from the others. Needs pandas.

    python examples/pandas_table.py [FILE --target COLUMN]

A target of text is classified, and a numeric one is regressed. Without a file, it uses a synthetic
table of rents, with a text column and missing values.
"""

import argparse
import io

import numpy as np
import pandas as pd

import minigrad as mg
from minigrad import datasets, nn, optim


def generate_rent_csv(rows=1000):
    rng = np.random.default_rng(0)
    area, age = rng.uniform(20, 140, rows).round(), rng.uniform(0, 90, rows).round()
    district = rng.integers(3, size=rows)
    rent = area * np.array([19, 14, 9])[district] * (1 - age / 300) + rng.normal(0, 50, rows)
    table = {
        "area": area,
        "age": np.where(rng.random(rows) < 0.05, np.nan, age),
        "district": np.array(["centre", "harbour", "suburb"])[district],
        "rent": rent.round(),
    }
    return io.StringIO(pd.DataFrame(table).to_csv(index=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--target", help="the column to predict; by default, the last")
    parser.add_argument("--epochs", type=int, default=300)
    args = parser.parse_args()

    table = pd.read_csv(args.file or generate_rent_csv())
    target = args.target or table.columns[-1]
    table = table.dropna(subset=target).dropna(axis=1, how="all")

    # minigrad takes numbers only: one-hot encode the categories, and impute missing values. The
    # medians come from the training rows alone, so that nothing leaks from the test rows.
    features = pd.get_dummies(table.drop(columns=target))
    (X, y), (X_test, y_test) = datasets.split(features, table[target])
    medians = X.median()
    X, X_test = X.fillna(medians), X_test.fillna(medians)

    mg.manual_seed(0)
    model = nn.Sequential(nn.Standardize(X), nn.Linear(X.shape[1], 32), nn.SiLU())
    if pd.api.types.is_numeric_dtype(y):
        model.extend([nn.Linear(32, 1), nn.Unstandardize(y)])
        loss = nn.mse_loss
    else:
        model.append(nn.Linear(32, y.nunique()))
        loss = nn.cross_entropy

    trainer = mg.Trainer(model, optim.Adam(model.parameters(), lr=0.01), loss, seed=0)
    trainer.fit(X, y, epochs=args.epochs, validation=0.2, patience=20)
    for name, value in trainer.evaluate(X_test, y_test).items():
        print(f"test {name}: {value:.3f}")

    predict = trainer.predict if loss is nn.mse_loss else trainer.predict_labels
    print(table.loc[X_test.index].assign(predicted=predict(X_test)).head())


if __name__ == "__main__":
    main()
