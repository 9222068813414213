"""DeepFM and the Auto models with no WITH clause, beside three peers, on tables of many shapes."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn import metrics

from measuring import SQLREC, machine, measured, output_of
from tables import TABLES, Table

PEER = Path(__file__).parent.absolute() / "peers" / "tabular.py"
MODELS = ["DeepFM", "Auto", "linear", "lightgbm", "catboost"]
METRICS = {
    "auc": lambda labels, chances: metrics.roc_auc_score(labels, chances[:, 1]),
    "accuracy": lambda labels, chances: metrics.accuracy_score(labels, chances.argmax(axis=1)),
    "r2": metrics.r2_score,
}


def ours(model: str, metric: str, folder: Path) -> tuple[float, float]:
    if model == "Auto":
        model += "Regressor" if metric == "r2" else "Classifier"
    run = measured([*SQLREC, "-e", f"FROM 'train.parquet' TO TRAIN {model} LABEL y INTO m"], folder)
    found = output_of([*SQLREC, "-e", "FROM 'test.parquet' TO EVALUATE m"], folder)
    return json.loads(found)[0][metric], run.cpu_seconds


def theirs(python: Path, model: str, metric: str, folder: Path) -> tuple[float, float]:
    run = measured([str(python.absolute()), str(PEER), model, metric], folder)
    labels = pq.read_table(folder / "test.parquet")["y"].to_numpy()
    return METRICS[metric](labels, np.load(folder / "predicted.npy")), run.cpu_seconds


def compare(table: Table, models: list[str], python: Path) -> np.ndarray:
    """For each model, the metric and the CPU seconds: means over the folds."""
    rows, found = table.rows(), []
    for fold in range(table.folds):
        with tempfile.TemporaryDirectory() as name:
            is_test, folder = rows["fold"].to_numpy() == fold, Path(name)
            for file, kept in (("train", ~is_test), ("test", is_test)):
                pq.write_table(rows.filter(kept).drop_columns("fold"), folder / f"{file}.parquet")
            found.append(
                [
                    ours(model, table.metric, folder)
                    if model in MODELS[:2]
                    else theirs(python, model, table.metric, folder)
                    for model in models
                ]
            )
    return np.mean(found, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    print(f"On {machine()}\n\n| Data | Metric | {' | '.join(args.models)} |")
    print("|---|---|" + "--:|" * len(args.models))
    for table in map(TABLES.__getitem__, args.tables):
        found = compare(table, args.models, args.peers_python)
        cells = " | ".join(f"{value:.4f}, {seconds:.0f}" for value, seconds in found)
        print(f"| {table.title} | `{table.metric}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
