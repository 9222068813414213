"""Decides which of a query's columns are labels, features, the time and the kind of event.

This step of TO TRAIN needs only the columns' names. Each entry of a COLUMN clause is a `Request`,
which selects columns by a name, a regular expression or *. A group is the word after FOR, such as
user or item. If several entries of one group select a column, the most specific wins.

A *cross* is a CROSS of several columns. The *base* is the stored model after USING, which a *warm
start* goes on training.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlrec.compiler.columns import Request, columns_requested
from sqlrec.compiler.options import at, blamed_on
from sqlrec.compiler.training import CheckedTrain, missing_label
from sqlrec.language import syntax
from sqlrec.language.source import Source
from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.lists.rules import is_first_stage_column
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.names import ColumnNames

# The ranks of a claim, from the least to the most specific. A pattern is * or a regex.
_BY_PATTERN, _BY_PATTERN_IN_A_FUNCTION, _BY_NAME = range(3)
_NON_FEATURE_GROUPS = {"time", "kind"}  # The groups whose one column is no feature


class _Claim(NamedTuple):
    """An entry of a COLUMN clause that selects a column, with how specific the entry is."""

    rank: int
    request: Request


@dataclass(frozen=True)
class Binding:
    """The role of each column, in the query's own spelling of its name."""

    labels: list[str]
    # Pairs of a column and its request. They are in the query's order, or for a model of events in
    # the statement's. If a request has no functions, `derive.py` chooses the features.
    features: list[tuple[str, Request]]
    time: str | None
    kind: str | None

    @property
    def columns(self) -> list[str]:
        """The columns that the features read."""
        return columns_requested(self.features)


def bind(
    statement: syntax.Training,
    checked: CheckedTrain,
    columns: list[str],
    base: ModelMetadata | None,
) -> Binding:
    """Matches a statement to its query's `columns`. `base` is the model that USING continues."""
    source = statement.source
    settings = checked.settings
    names = ColumnNames(columns)
    if base is not None:
        has_first_stage = settings.negatives.negatives_from is not None
        # train.negatives_from adds these columns itself, so the query need not have them.
        added = [name for name in base.columns if has_first_stage and is_first_stage_column(name)]
        with at(source, statement.query):
            names.bind_all(name for name in base.columns if name not in added)
    labels = _labels(statement, settings, names, base)
    with at(source, statement.model_type, statement.options):
        ignored, set_aside = _columns_named_by_options(settings, names, labels)
    matcher = _Matcher(source, names, labels, ignored)
    matcher.withdraw(set_aside)
    base_events = base.events if base else None
    base_time = base.time if base else None
    base_kind = None
    if base_events:
        base_time = base_time or base_events.time
        base_kind = base_events.kind
    time = _one_column(matcher, checked.requests, "time", base_time)
    kind = _one_column(matcher, checked.requests, "kind", base_kind)
    matcher.withdraw(filter(None, [time, kind]))

    requests = [entry for entry in checked.requests if entry.group not in _NON_FEATURE_GROUPS]
    claims, crosses = _claims(matcher, requests)
    # An unlisted column is a feature too, unless it would be unclear which group it belongs to.
    groups = {clause.group.text.lower() for clause in statement.columns if clause.group}
    if len(groups - _NON_FEATURE_GROUPS) < 2 and not settings.negatives.negatives:
        unlisted = _Claim(_BY_PATTERN, Request(syntax.Star(span=statement.model_type.span)))
        for column in set(matcher.candidates).difference(columns_requested(crosses)):
            claims.setdefault(column, [unlisted])
    features = []
    for column in columns:
        features += [(column, request) for request in _most_specific(claims.get(column, []))]
    features += crosses
    if not features:
        message = "The query has no feature. Select more columns than the label."
        raise source.error(message, statement.query.span)
    if settings.model_type.id_groups:  # The statement's order says which column is the id.
        features.sort(key=lambda pair: pair[1].selector.span.start)
    return Binding(labels, features, time, kind)


class _Matcher:
    """Finds the columns that an entry of a COLUMN clause means."""

    def __init__(
        self, source: Source, names: ColumnNames, labels: list[str], ignored: set[str]
    ) -> None:
        self.source = source
        self.names = names
        self._labels = labels
        self._ignored = ignored
        self.candidates = list(names.names)  # What * and patterns choose from
        self.withdraw([*labels, *ignored])

    def withdraw(self, columns: Iterable[str]) -> None:
        """Keeps * and patterns from selecting these columns."""
        withdrawn = set(columns)
        self.candidates = [name for name in self.candidates if name not in withdrawn]

    def is_name(self, selector: syntax.Name | syntax.Star) -> bool:
        """Whether a selector names one column.

        Quoted text that is no column's name is a pattern.
        """
        return isinstance(selector, syntax.Name) and (
            not selector.quoted or self.names.find(selector.text) is not None
        )

    def columns(self, selector: syntax.Name | syntax.Star) -> list[str]:
        if isinstance(selector, syntax.Star):
            return self.candidates
        with at(self.source, selector):
            if not self.is_name(selector):
                return self._matching(selector.text)
            column = self.names.bind(selector.text)
            if column in self._labels:
                raise Error(f"{column} is the label, so it cannot be a feature too.")
            if column in self._ignored:
                raise Error(f"{column} is also in train.ignore. Remove it from one of them.")
        return [column]

    def _matching(self, text: str) -> list[str]:
        try:
            pattern = re.compile(text, re.IGNORECASE)
        except (re.error, RecursionError, OverflowError) as error:
            raise Error(
                f"This is not a column's name, nor a regular expression ({error})."
            ) from None
        if matched := list(filter(pattern.fullmatch, self.candidates)):
            return matched
        hint = suggest(text, self.names.names)
        raise Error(f"No feature column is named {text}, or matches it as a pattern.{hint}")


def _labels(
    statement: syntax.Training,
    settings: TrainSettings,
    names: ColumnNames,
    base: ModelMetadata | None,
) -> list[str]:
    """Returns the columns after LABEL. Without that clause, a warm start has its base's labels."""
    if not statement.labels and base is None and column_policy(settings).needs_label:
        raise missing_label(statement, settings.model_type)
    inherited = [
        syntax.Name(name, span=statement.query.span)
        for name in (base.label.columns if base else ())
        # train.negatives may have made the label up, and then no query has it.
        if not settings.negatives.negatives or names.find(name)
    ]
    labels = []
    for name in statement.labels or inherited:
        with at(statement.source, name):
            labels.append(names.bind(name.text))
    return labels


def _one_column(
    matcher: _Matcher, requests: list[Request], group: str, earlier: str | None
) -> str | None:
    """Returns the column FOR time or FOR kind, or else `earlier`, which is the base's column.

    Several entries in that group, or one with a function, are refused.
    """
    column = earlier and matcher.names.find(earlier)
    group_requests = [request for request in requests if request.group == group]
    for index, request in enumerate(group_requests):
        is_valid = index == 0 and not request.functions
        matched = matcher.columns(request.selector) if is_valid else []
        if len(matched) != 1:
            message = f"FOR {group} takes the name of one column."
            raise matcher.source.error(message, request.selector.span)
        column = matched[0]
    return column


def _claims(
    matcher: _Matcher, requests: list[Request]
) -> tuple[dict[str, list[_Claim]], list[tuple[str, Request]]]:
    """Returns the claims on each column, and the crosses, each paired with its first column."""
    claims: dict[str, list[_Claim]] = {}
    crosses = []
    for request in requests:
        if request.parts:
            parts = tuple(
                replace(part, selector=syntax.Name(column))
                for part in request.parts
                for column in matcher.columns(part.selector)
            )
            if not parts:
                message = "This cross matches no feature column."
                raise matcher.source.error(message, request.selector.span)
            crosses.append((parts[0].column, replace(request, parts=parts)))
            continue
        columns = matcher.columns(request.selector)
        if matcher.is_name(request.selector):
            rank = _BY_NAME
        elif request.functions:
            rank = _BY_PATTERN_IN_A_FUNCTION
        else:
            rank = _BY_PATTERN
        claim = _Claim(rank, request)
        for column in columns:
            claims.setdefault(column, []).append(claim)
    return claims, crosses


def _most_specific(claims: list[_Claim]) -> list[Request]:
    """Returns the requests of the highest rank in each group, among the claims on one column."""
    return [
        request
        for rank, request in claims
        if rank == max(rival.rank for rival in claims if rival.request.group == request.group)
    ]


def _columns_named_by_options(
    settings: TrainSettings, names: ColumnNames, labels: list[str]
) -> tuple[set[str], set[str]]:
    """Returns the columns of train.ignore, and the columns that other options give a role.

    A column with a role, such as the rows' weight, is a feature only if COLUMN names it.
    """

    def bound(option: str, name: str) -> str:
        with blamed_on(option):
            column = names.bind(name)
        if column in labels and option not in ("validation.by", "validation.segment"):
            raise OptionError(option, f"{column} is the label, so it cannot be in {option}.")
        return column

    roles = {
        "train.weight": settings.train.weight,
        "model.weight_column": settings.task.weight_column,
        "validation.by": settings.validation.by,
        "train.online_by": settings.train.online_by,
    }
    ignored = {bound("train.ignore", name) for name in settings.train.ignore}
    if settings.validation.segment is not None:
        bound("validation.segment", settings.validation.segment)
    if settings.validation.group is not None:
        group = bound("validation.group", settings.validation.group)
        # A ranking compares rows within a group, where the group's id is the same in all.
        if settings.ranks:
            roles["validation.group"] = group
    return ignored, {bound(option, name) for option, name in roles.items() if name is not None}
