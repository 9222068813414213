"""Finds the members' weights, by coordinate ascent on the NDCG of held-out events."""

from collections.abc import Sequence

import numpy as np

from sqlrec_runtime.families.blend.members import Member, standardized
from sqlrec_runtime.recommending.held_out import HeldOutLists

_DEPTH = 50
_MAX_HITS = 20_000
_ROUNDS = 4
_FACTORS = (0.5, 0.7, 1.4, 2.0)
_SHARES = (0.03, 0.1, 0.25, 0.5, 1.0)  # Of the blend's own spread, for a member that joins it
_LEAST_GAIN = 1.002  # For which a member is worth its time in every list


def blend_weights(members: Sequence[Member], held_out: HeldOutLists) -> np.ndarray:
    """The first member is the best, and the ascent starts from it alone."""
    margins, gains = _margins(members, held_out)
    weights = np.eye(len(members), dtype=np.float32)[0]
    if not len(gains):
        return weights
    spreads = np.maximum(margins.std(axis=(1, 2)), 1e-9)
    current = margins[0].copy()

    def value(blended: np.ndarray) -> float:
        ranks = np.count_nonzero(blended > 0, axis=1) + np.count_nonzero(blended == 0, axis=1) / 2
        return float(gains @ ((ranks < _DEPTH) / np.log2(ranks + 1.5)))

    best = value(current)
    for _ in range(_ROUNDS):
        before = best
        for index, own in enumerate(margins):
            was = weights[index]
            joining = current.std() / spreads[index] * np.array(_SHARES)
            choices = was * np.array(_FACTORS) if was else joining
            found = [value(current + np.float32(each - was) * own) for each in choices]
            top, weight = max(zip(found, choices, strict=True))
            if was and np.count_nonzero(weights) > 1:
                without = value(current - was * own)
                if without * _LEAST_GAIN > max(top, best):
                    top = without
                    weight = 0.0
                    best = -1.0
            if top > best * (1 if was else _LEAST_GAIN):
                best = top
                weights[index] = weight
                current = np.tensordot(weights, margins, 1)
        if best == before:
            break
    return weights / weights.sum()


def _margins(members: Sequence[Member], held_out: HeldOutLists) -> tuple[np.ndarray, np.ndarray]:
    """(members, hits, rivals): how far each rival's score is above a held-out item's. And each hit's gain.

    The rivals of a user's items are the best of each member, and of all together.
    """
    ideals = np.cumsum(1 / np.log2(np.arange(_DEPTH) + 2))

    def of_users(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        histories = held_out.histories.take(rows).liked()
        wanted = held_out.wanted.take(rows)
        scores = [standardized(member.scores(histories)) for member in members]
        lists = [held_out.best(each.copy(), rows, _DEPTH) for each in scores]
        rivals = np.sort(np.hstack([held_out.best(np.sum(scores, 0), rows, 2 * _DEPTH), *lists]))
        rivals[:, 1:][rivals[:, 1:] == rivals[:, :-1]] = -1
        is_hit = rivals[wanted.rows] == wanted.items[:, None]
        who, what = (each[is_hit.any(axis=1)] for each in (wanted.rows, wanted.items))
        margins = np.stack([s[who[:, None], rivals[who]] - s[who, what][:, None] for s in scores])
        margins[:, rivals[who] < 0] = -1e-3
        return margins, 1 / ideals[np.minimum(wanted.lengths[who], _DEPTH) - 1]

    parts = []
    for part in held_out.in_blocks(of_users):
        parts.append(part)
        if sum(len(gains) for _, gains in parts) > _MAX_HITS:
            break
    return np.concatenate([m for m, _ in parts], axis=1), np.concatenate([g for _, g in parts])
