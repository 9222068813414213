"""Tells an analyst what a Recommender tried, what it chose, and which signals mattered."""

from collections import Counter

from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.families.recommender.members import PLAIN_RULES
from sqlrec_runtime.families.recommender.search import TREES, RecommenderSearch, Tried
from sqlrec_runtime.recommending.signals.meanings import group_of, meaning_of
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_SHOWN_SIGNALS = 5


def report_search(search: RecommenderSearch, chosen: Tried) -> None:
    metric = search.loop.trials.metric
    users = count_of(len(search.lists), "user")
    lines = [f"Tried on the held-out events of {users}:", f"{metric}  trials  model"]
    for name, tried in sorted(search.best.items(), key=lambda pair: -pair[1].value):
        trials = [each for each in search.loop.trials.done if each.settings["model"] == name]
        count = sum(each.state == "complete" for each in trials)
        lines.append(f"{tried.value:7.4f}  {count:6}  {_title(tried)}")
    for name, reason in search.skipped.items():
        lines.append(f"Left out {'the trees' if name == TREES else name}: {reason}.")
    lines.append(_choice(search, chosen))
    emit(Notice("\n".join(lines)))
    if not chosen.value and len(search.best) > 1:
        text = "No model lists any held-out item, so there is nothing to choose by."
        emit(Notice(text, warning=True))
    if (trees := chosen.later_trees or chosen.trees) is not None and trees.importance:
        emit(Notice(_what_mattered(trees.importance)))
    if stopped := int(search.signals.items.has_stopped.sum()):
        emit(
            Notice(f"Lists put last what has stopped selling: {count_of(stopped, 'item')} by then.")
        )


def _title(tried: Tried) -> str:
    if tried.trees is None:
        return str(tried.members[0])
    sources = ["counted signals", *(each.name for each in tried.members)]
    return f"{TREES} on {listing(sources)}"


def _choice(search: RecommenderSearch, chosen: Tried) -> str:
    figure = f"{search.loop.trials.metric} {chosen.value:.4f}"
    if chosen.trees is not None:
        cuts = search.lessons.cuts
        source = count_of(len(cuts), "earlier period" if cuts[0].period else "earlier cut")
        return f"Chose {count_of(len(chosen.trees), 'tree')}, learned on {source} of the log: {figure}."
    name = chosen.members[0].name
    if name in PLAIN_RULES:
        return f"Plain SQL wins here, so the model is that rule, {PLAIN_RULES[name]}: {figure}."
    if name == "Popular":
        return f"No personal list does better, so every user gets the most popular items: {figure}."
    return f"Chose {name} alone: {figure}."


def _what_mattered(importance: dict[str, float]) -> str:
    by_group: Counter[str] = Counter()
    for name, share in importance.items():
        by_group[group_of(name).value] += round(1000 * share)
    groups = [
        f"{group} {share / 1000:.0%}" for group, share in by_group.most_common() if share >= 5
    ]
    lines = [f"What decides the order: {'; '.join(groups)}. The strongest signals:"]
    for name, share in list(importance.items())[:_SHOWN_SIGNALS]:
        lines.append(f"{share:4.0%}  {name}: {meaning_of(name)}")
    return "\n".join(lines)
