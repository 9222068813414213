"""The boosted trees that order candidates: XGBoost grows them, and they are kept as plain arrays."""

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
from sqlrec_runtime.store.store import StoredModel, Upload

if TYPE_CHECKING:
    from xgboost import Booster

_DEPTH = 6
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
# Small steps do better on few examples, and many examples take too long for them.
_STEP_BY_ROWS = ((300_000, 900_000), (0.05, 0.1))
_MOST_ROUNDS = 200
_CHECKED_EVERY = 10  # Rounds
_PATIENCE = 2  # Checks
_LEAST_GAIN = 5e-4  # Of the loss at the first check
_CHECKING_LISTS = 8  # One list in so many decides when to stop.
_ARRAYS = ("splits", "thresholds", "leaves")


class Examples(NamedTuple):
    """Some candidates of some lists."""

    signals: np.ndarray  # A row for each
    is_hit: np.ndarray
    chances: np.ndarray  # With which a miss like this one was kept
    lists: np.ndarray  # A number that the candidates of one list share

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate(each) for each in zip(*parts, strict=True)))

    def filter(self, is_kept: np.ndarray) -> "Examples":
        return Examples(*(each[is_kept] for each in self))


@dataclass(frozen=True)
class Trees:
    names: tuple[str, ...]  # Of the signals that `splits` numbers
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
        """Without `rounds`, it stops once further trees no longer help on a part of the lists."""
        misses = (1 / examples.chances[~examples.is_hit]).sum()
        start = float(np.log((examples.is_hit.sum() + 1) / (misses + 1)))
        checking = None
        if rounds is None:
            is_checking = examples.lists % _CHECKING_LISTS == _CHECKING_LISTS - 1
            if is_checking.any() and not is_checking.all():
                checking = examples.filter(is_checking)
                examples = examples.filter(~is_checking)
        booster = _boosted(examples, checking, start, seed, deadline, rounds or _MOST_ROUNDS)
        gains = {names[int(k[1:])]: v for k, v in booster.get_score("", "total_gain").items()}
        total = sum(gains.values())
        importance = {name: gains[name] / total for name in sorted(gains, key=lambda n: -gains[n])}
        return cls(names, *as_arrays(booster), start, importance)

    def __len__(self) -> int:
        return len(self.leaves)

    def log_odds(self, columns: Columns, count: int) -> np.ndarray:
        signals = signal_matrix(self.names, columns, count)
        return tree_sums(signals, self.splits, self.thresholds, self.leaves) + np.float32(
            self.start
        )

    def save(self, upload: Upload, folder: str) -> None:
        facts = {"names": self.names, "start": self.start, "importance": self.importance}
        upload.add(f"{folder}/trees.json", json.dumps(facts).encode())
        for name in _ARRAYS:
            add_array(upload, f"{folder}/{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> "Trees":
        facts = stored.json(f"{folder}/trees.json")
        splits, thresholds, leaves = (map_array(stored, f"{folder}/{n}.npy") for n in _ARRAYS)
        names = tuple(facts["names"])
        return cls(names, splits, thresholds, leaves, facts["start"], facts["importance"])


def signal_matrix(names: tuple[str, ...], columns: Columns, count: int) -> np.ndarray:
    """A signal that these events do not give, such as the count of an absent kind, is 0."""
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
    def matrix_of(part: Examples, **others: object) -> object:
        # A miss that was kept with chance p stands for 1/p of them, which raises the odds of a hit.
        margins = start - np.log(part.chances)
        return xgboost().QuantileDMatrix(
            part.signals, part.is_hit, base_margin=margins, max_bin=_PARAMETERS["max_bin"], **others
        )

    training = matrix_of(examples)
    checked = [] if checking is None else [matrix_of(checking, ref=training)]
    step = float(np.interp(len(examples.is_hit), *_STEP_BY_ROWS))
    fitting = {"eta": step, "seed": seed, "nthread": THREADS}
    booster = xgboost().Booster(_PARAMETERS | fitting, [training, *checked])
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
    """Each tree is filled out to the full depth. Below a leaf, every row goes left."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    leaf_count = 2**_DEPTH
    splits = np.zeros((len(trees), leaf_count), np.uint16)
    thresholds = np.full((len(trees), leaf_count), np.inf, np.float32)
    leaves = np.zeros((len(trees), leaf_count), np.float32)
    for number, tree in enumerate(trees):
        waiting = [(0, 1)]  # XGBoost's number of a node, and ours
        while waiting:
            node, place = waiting.pop()
            if tree["left_children"][node] < 0:
                leftmost = place << (_DEPTH + 1 - place.bit_length())
                leaves[number, leftmost - leaf_count] = tree["split_conditions"][node]
                continue
            splits[number, place] = tree["split_indices"][node]
            thresholds[number, place] = tree["split_conditions"][node]
            waiting.append((tree["left_children"][node], 2 * place))
            waiting.append((tree["right_children"][node], 2 * place + 1))
    return splits, thresholds, leaves
