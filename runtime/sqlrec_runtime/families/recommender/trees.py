"""The boosted trees with which a Recommender orders candidates.

They predict whether a user takes a candidate (a hit) or not (a miss), from input features that are
called signals. XGBoost grows the trees. They are then stored as plain arrays and scored by
`kernels/forest.py`, so serving does not need XGBoost.
"""

import json
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sqlrec_runtime.families.boosters import xgboost
from sqlrec_runtime.kernels.forest import tree_sums
from sqlrec_runtime.parallel import THREADS
from sqlrec_runtime.recommending.signals.pairs import Columns
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

if TYPE_CHECKING:
    from xgboost import Booster

_DEPTH = 6  # The most splits from a tree's root to a leaf
_PARAMETERS = {
    "objective": "binary:logistic",
    "max_depth": _DEPTH,
    "max_bin": 64,
    "min_child_weight": 8,
    "reg_lambda": 20,
    "colsample_bytree": 0.4,
    "subsample": 0.7,
    "max_delta_step": 3,
    "verbosity": 0,
}
# The learning rate is interpolated between these row counts and rates. A small rate does better on
# few examples, and takes too long on many.
_STEP_BY_ROWS = ((300_000, 900_000), (0.05, 0.1))
_MOST_ROUNDS = 200  # Each round grows one tree.
_CHECKED_EVERY = 10  # The rounds between two checks of the held-out loss
_PATIENCE = 2  # Growing stops after this many checks without a gain.
_LEAST_GAIN = 5e-4  # The smallest gain that counts, as a share of the loss at the first check
_CHECKING_LISTS = 8  # One in this many lists is held out to decide when to stop.
_ARRAYS = ("splits", "thresholds", "leaves")  # The fields of Trees that are saved as files


class Examples(NamedTuple):
    """Training rows, one for each candidate. A list is the candidates of one user."""

    signals: np.ndarray  # (rows, signals)
    is_hit: np.ndarray
    chances: np.ndarray  # The chance with which the row would be sampled if it were a miss
    lists: np.ndarray  # A number that the candidates of one list share

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def filter(self, is_kept: np.ndarray) -> "Examples":
        return Examples(*(array[is_kept] for array in self))


@dataclass(frozen=True)
class Trees:
    """Trees as arrays with a row for each tree, in the layout that `as_arrays` describes."""

    names: tuple[str, ...]  # The signals, in the order by which `splits` numbers them
    splits: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray
    start: float  # The log odds before the first tree
    importance: dict[str, float]  # Each signal's share of what all splits gained

    @classmethod
    def grown(
        cls,
        names: tuple[str, ...],
        examples: Examples,
        seed: int,
        deadline: float,
        rounds: int | None = None,
    ) -> "Trees":
        """Grows `rounds` trees, or fewer if `deadline` passes.

        Without `rounds`, it stops once further trees no longer help on some held-out lists.
        """
        misses = (1 / examples.chances[~examples.is_hit]).sum()
        start = float(np.log((examples.is_hit.sum() + 1) / (misses + 1)))
        checking = None
        if rounds is None:
            is_checking = examples.lists % _CHECKING_LISTS == _CHECKING_LISTS - 1
            if is_checking.any() and not is_checking.all():
                checking = examples.filter(is_checking)
                examples = examples.filter(~is_checking)
        booster = _boosted(examples, checking, start, seed, deadline, rounds or _MOST_ROUNDS)
        # XGBoost calls the signals f0, f1, and so on.
        gain_by_feature = booster.get_score(importance_type="total_gain")
        gains = {names[int(feature[1:])]: gain for feature, gain in gain_by_feature.items()}
        total = sum(gains.values())
        importance = {name: gains[name] / total for name in sorted(gains, key=lambda n: -gains[n])}
        return cls(names, *as_arrays(booster), start, importance)

    def __len__(self) -> int:
        return len(self.leaves)

    def log_odds(self, columns: Columns, count: int) -> np.ndarray:
        """Returns the log odds of a hit for each of `count` candidates, whose signals are `columns`."""
        signals = signal_matrix(self.names, columns, count)
        sums = tree_sums(signals, self.splits, self.thresholds, self.leaves)
        return sums + np.float32(self.start)

    def save(self, upload: Upload, folder: str) -> None:
        facts = {"names": self.names, "start": self.start, "importance": self.importance}
        upload.add(f"{folder}/trees.json", json.dumps(facts).encode())
        for name in _ARRAYS:
            add_array(upload, f"{folder}/{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> "Trees":
        facts = stored.json(f"{folder}/trees.json")
        splits, thresholds, leaves = (map_array(stored, f"{folder}/{name}.npy") for name in _ARRAYS)
        names = tuple(facts["names"])
        return cls(names, splits, thresholds, leaves, facts["start"], facts["importance"])


def signal_matrix(names: tuple[str, ...], columns: Columns, count: int) -> np.ndarray:
    """Stacks the named signals into an array of (count, signals).

    A signal that `columns` lacks, such as the count of a kind of event that never occurs, is 0.
    """
    by_signal = np.zeros((len(names), count), np.float32)
    for number, name in enumerate(names):
        if name in columns:
            by_signal[number] = columns[name]
    return np.ascontiguousarray(by_signal.T)


def _boosted(
    examples: Examples,
    checking: Examples | None,
    start: float,
    seed: int,
    deadline: float,
    rounds: int,
) -> "Booster":
    """Runs XGBoost for up to `rounds` rounds, and stops early by the loss on `checking`."""

    def matrix_of(part: Examples, **keywords: object) -> object:
        # Misses are sampled with chance p, which multiplies the odds of a hit by 1/p. The margin
        # accounts for that, so the trees learn the true odds.
        margins = start - np.log(part.chances)
        return xgboost().QuantileDMatrix(
            part.signals,
            part.is_hit,
            base_margin=margins,
            max_bin=_PARAMETERS["max_bin"],
            **keywords,
        )

    training = matrix_of(examples)
    checked = [] if checking is None else [matrix_of(checking, ref=training)]
    learning_rate = float(np.interp(len(examples.is_hit), *_STEP_BY_ROWS))
    run_parameters = {"eta": learning_rate, "seed": seed, "nthread": THREADS}
    booster = xgboost().Booster(_PARAMETERS | run_parameters, [training, *checked])
    meter = Meter("Growing trees", rounds)
    least_loss = np.inf
    least_gain = 0.0
    best_count = 0
    for count in range(1, rounds + 1):
        booster.update(training, count - 1)
        meter.advance(1)
        if checked and count % _CHECKED_EVERY == 0:
            loss = float(booster.eval(checked[0]).rpartition(":")[2])
            least_gain = least_gain or _LEAST_GAIN * loss
            if loss < least_loss - least_gain:
                least_loss = loss
                best_count = count
            elif count >= best_count + _PATIENCE * _CHECKED_EVERY:
                return booster[:best_count]
        if time.monotonic() > deadline:
            break
    return booster


def as_arrays(booster: "Booster") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Converts XGBoost's trees to the arrays `splits`, `thresholds` and `leaves`.

    Each tree is filled out to the full depth. Its nodes are numbered from 1, and node n has the
    children 2n and 2n + 1. Below an early leaf the thresholds are infinite, so every row goes left.
    """
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    leaf_count = 2**_DEPTH
    splits = np.zeros((len(trees), leaf_count), np.uint16)
    thresholds = np.full((len(trees), leaf_count), np.inf, np.float32)
    leaves = np.zeros((len(trees), leaf_count), np.float32)
    for number, tree in enumerate(trees):
        waiting = [(0, 1)]  # XGBoost's number of a node, and ours
        while waiting:
            node, position = waiting.pop()
            if tree["left_children"][node] < 0:
                leftmost = position << (_DEPTH + 1 - position.bit_length())
                leaves[number, leftmost - leaf_count] = tree["split_conditions"][node]
                continue
            splits[number, position] = tree["split_indices"][node]
            thresholds[number, position] = tree["split_conditions"][node]
            waiting.append((tree["left_children"][node], 2 * position))
            waiting.append((tree["right_children"][node], 2 * position + 1))
    return splits, thresholds, leaves
