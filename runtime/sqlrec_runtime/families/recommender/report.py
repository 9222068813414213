"""Writes the notices that end a Recommender's search: what it tried and chose, and what mattered.

A Recommender tries single models, and boosted trees that order candidates by signals (input
features counted from the events, and other models' scores).
"""

from collections import Counter

from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.families.recommender.members import PLAIN_RULES
from sqlrec_runtime.families.recommender.search import (
    NO_TIME,
    TREES,
    RecommenderSearch,
    TrialResult,
)
from sqlrec_runtime.recommending.signals.meanings import group_of, meaning_of
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_SHOWN_SIGNALS = 5  # How many of the most important signals the report names
_LEAST_SHOWN_THOUSANDTHS = 5  # A group of signals with less importance would show as 0%.


def report_search(search: RecommenderSearch, chosen: TrialResult) -> None:
    metric = search.loop.trials.metric
    users = count_of(len(search.lists), "user")
    lines = [
        f"Compared these models on the held-out events of {users}:",
        f"{metric}  trials  model",
    ]
    for name, result in sorted(search.best.items(), key=lambda pair: -pair[1].value):
        trials = [trial for trial in search.loop.trials.done if trial.settings["model"] == name]
        count = sum(trial.state == "complete" for trial in trials)
        lines.append(f"{result.value:7.4f}  {count:6}  {_title(result)}")
    for name, reason in search.skipped.items():
        lines.append(f"Left out {'the trees' if name == TREES else name}: {reason}.")
    lines.append(_choice(search, chosen))
    emit(Notice("\n".join(lines)))
    if _had_no_time_for_any_model(search):
        text = (
            "There was no time to try any model that learns, so this one is only a simple rule. "
            "Raise train.seconds, or leave it out."
        )
        emit(Notice(text, warning=True))
    if not chosen.value and len(search.best) > 1:
        text = (
            "No model listed any held-out item, so the choice among them is a guess. "
            "Train on more events."
        )
        emit(Notice(text, warning=True))
    trees = chosen.later_trees or chosen.trees
    if trees is not None and trees.importance:
        emit(Notice(_what_mattered(trees.importance)))
    if stopped := int(search.signals.items.has_stopped.sum()):
        text = (
            f"{count_of(stopped, 'item')} had stopped selling before the held-out events. "
            "Such items come last in every list."
        )
        emit(Notice(text))


def _had_no_time_for_any_model(search: RecommenderSearch) -> bool:
    """Whether only simple rules were measured, because the time limit left out all else."""
    are_all_rules = all(name in PLAIN_RULES or name == "Popular" for name in search.best)
    return are_all_rules and NO_TIME in search.skipped.values()


def _title(result: TrialResult) -> str:
    if result.trees is None:
        return str(result.members[0])
    inputs = ["event statistics", *(member.name for member in result.members)]
    return f"{TREES} on {listing(inputs)}"


def _choice(search: RecommenderSearch, chosen: TrialResult) -> str:
    """Returns the sentence that says which model won."""
    figure = f"{search.loop.trials.metric} is {chosen.value:.4f}"
    if chosen.trees is not None:
        cuts = search.trainer.cuts
        splits = count_of(len(cuts), "earlier period" if cuts[0].period else "split")
        return (
            f"Chose {count_of(len(chosen.trees), 'tree')}, which learned from {splits} of the "
            f"events how to order the candidates. Their {figure}."
        )
    name = chosen.members[0].name
    if _had_no_time_for_any_model(search):
        return f"Chose {PLAIN_RULES.get(name, name)}, which plain SQL could list. Its {figure}."
    if name in PLAIN_RULES:
        return (
            "No trained model beats a rule that plain SQL could apply, so the Recommender uses "
            f"that rule: {PLAIN_RULES[name]}. Its {figure}."
        )
    if name == "Popular":
        return (
            "Chose Popular, since no personal list does better. Every user gets the most popular "
            f"items. Its {figure}."
        )
    return f"Chose {name} alone. Its {figure}."


def _what_mattered(importance: dict[str, float]) -> str:
    """Describes the importance of each group of signals, and of the strongest single signals."""
    thousandths: Counter[str] = Counter()
    for name, share in importance.items():
        thousandths[group_of(name).value] += round(1000 * share)
    lines = ["What decides the order of a list:"]
    for group, count in thousandths.most_common():
        if count >= _LEAST_SHOWN_THOUSANDTHS:
            lines.append(f"{count / 1000:4.0%}  {group}")
    lines.append("The strongest single signals:")
    for name, share in list(importance.items())[:_SHOWN_SIGNALS]:
        lines.append(f"{share:4.0%}  {name}: {meaning_of(name)}")
    return "\n".join(lines)
