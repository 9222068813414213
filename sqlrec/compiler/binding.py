"""Gives each of the query's columns its part in a training. It needs their names alone."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from sqlrec.compiler.check import CheckedTrain, missing_label_text
from sqlrec.compiler.columns import Request, columns_requested
from sqlrec.compiler.options import at
from sqlrec.language import syntax
from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.rules import RETRIEVAL_COLUMNS


@dataclass(frozen=True)
class Binding:
    labels: list[str]
    # In the query's order, or for a model of events in the statement's. A request without
    # functions leaves the choice to derivation.
    features: list[tuple[str, Request]]
    time: str | None = None

    @property
    def columns(self) -> list[str]:
        return columns_requested(self.features)


def bind(
    statement: syntax.Train,
    checked: CheckedTrain,
    columns: list[str],
    base: ModelMetadata | None = None,
) -> Binding:
    source, names = statement.source, ColumnNames(columns)
    added = RETRIEVAL_COLUMNS if checked.settings.negatives.negatives_from else ()
    if base is not None:
        with at(source, statement.query):
            names.bind_all(each for each in base.columns if each not in added)
    model, draws = checked.settings.model_type, checked.settings.negatives.negatives
    if not statement.labels and base is None and not checked.settings.has_only_positives:
        raise source.error(missing_label_text(model), statement.into.span)
    inherited = [
        syntax.Name(name, span=statement.query.span)
        for name in (base.label.columns if base else ())
        if not draws or names.find(name)
    ]
    labels = []
    for name in statement.labels or inherited:
        with at(source, name):
            labels.append(names.bind(name.text))
    with at(source, statement.model_type, statement.options):
        ignored, set_aside = _named_by_options(checked, names, labels)
    candidates = [name for name in columns if name not in {*labels, *ignored, *set_aside}]

    # Of several entries that take a column into a group, the most specific ones count.
    claims: dict[str, list[tuple[int, Request]]] = defaultdict(list)
    crosses = []

    def match(request: Request) -> tuple[bool, list[str]]:
        with at(source, request.selector):
            exact, matched = _match(request.selector, names, candidates)
            for label in set(labels).intersection(matched):
                raise Error(f"{label} is the label, so it cannot be a feature too.")
            if ignored.intersection(matched):
                raise Error(f"{matched[0]} is also in train.ignore. Remove it from one of them.")
        return exact, matched

    time = base.events.time and names.find(base.events.time) if base and base.events else None
    for number, request in enumerate(each for each in checked.requests if each.group == "time"):
        if number or request.functions or len(matched := match(request)[1]) != 1:
            raise source.error("FOR time takes the name of one column.", request.selector.span)
        time = matched[0]
    candidates = [name for name in candidates if name != time]

    for request in (each for each in checked.requests if each.group != "time"):
        if request.parts:
            found = [(part, column) for part in request.parts for column in match(part)[1]]
            if not found:
                raise source.error("This cross matches no feature column.", request.selector.span)
            parts = (replace(part, selector=syntax.Name(column)) for part, column in found)
            crosses.append((found[0][1], replace(request, parts=tuple(parts))))
            continue
        exact, matched = match(request)
        for column in matched:
            claims[column].append((2 if exact else int(bool(request.functions)), request))

    groups = {clause.group.text.lower() for clause in statement.columns if clause.group} - {"time"}
    unlisted = Request(syntax.Star(span=statement.model_type.span))
    crossed = set(columns_requested(crosses))
    for column in candidates if len(groups) < 2 and not draws else ():
        if column not in crossed:
            claims.setdefault(column, [(0, unlisted)])
    features = [
        (column, request)
        for column in columns
        for rank, request in claims.get(column, ())
        if rank == max(other for other, rival in claims[column] if rival.group == request.group)
    ] + crosses
    if not features:
        message = "The query has no feature. Select more columns than the label."
        raise source.error(message, statement.query.span)
    if model.learns_from_events:  # The first column of each side is its id.
        features.sort(key=lambda pair: pair[1].selector.span.start)
    return Binding(labels, features, time)


def _named_by_options(
    checked: CheckedTrain, names: ColumnNames, labels: list[str]
) -> tuple[set[str], set[str]]:
    """The ignored columns, and those that are no features unless listed."""

    def bound(option: str, name: str) -> str:
        try:
            column = names.bind(name)
        except Error as error:
            raise OptionError(option, str(error)) from None
        if column in labels and option not in ("validation.by", "validation.segment"):
            raise OptionError(option, f"{column} is the label, so it cannot be in {option}.")
        return column

    settings = checked.settings
    others = {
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
        if settings.ranks:  # A query's own id says nothing within it.
            others["validation.group"] = group
    return ignored, {bound(option, name) for option, name in others.items() if name is not None}


def _match(
    selector: syntax.Name | syntax.Star, names: ColumnNames, candidates: list[str]
) -> tuple[bool, list[str]]:
    """Whether the selector is one column's name, and the columns that it takes."""
    if isinstance(selector, syntax.Star):
        return False, candidates
    if not selector.quoted or names.find(selector.text):
        return True, [names.bind(selector.text)]
    try:
        pattern = re.compile(selector.text, re.IGNORECASE)
    except (re.error, RecursionError, OverflowError) as error:
        raise Error(f"This is no column's name, nor a regular expression ({error}).") from None
    matched = [name for name in candidates if pattern.fullmatch(name)]
    if not matched:
        hint = suggest(selector.text, names.names)
        raise Error(
            f"No feature column is named {selector.text}, or matches it as a pattern.{hint}"
        )
    return False, matched
