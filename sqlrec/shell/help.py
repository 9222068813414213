"""The text of \\h: the syntax of statements and column functions, and the options of models."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

import click

from sqlrec.compiler.columns import USAGE
from sqlrec.shell.option_help import describe, option_topics
from sqlrec.statements.verb import Verb
from sqlrec.verbs.table import VERBS
from sqlrec_runtime.catalog.models import all_models
from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.columns import DEFAULT_GROUP
from sqlrec_runtime.spec.options.declaration import Groups


def help_lines(topic: str) -> Iterator[str]:
    """Yields the help on a model, a statement, a column function or a group of options.

    An empty topic gives an overview.
    """
    folded = topic.lower().removeprefix("to ").removesuffix(".")
    models = {model.name.lower(): model for model in all_models()}
    topics = option_topics()
    verbs = [verb for verb in VERBS if folded.upper() in (verb.keywords, *verb.keywords.split())]
    if not topic:
        yield from _grammar(VERBS)
        yield ""
        yield from _wrapped("Models: " + ", ".join(model.name for model in all_models()))
        yield from _wrapped(
            f"\\h takes a statement, a model, COLUMN, or one of: {', '.join(topics)}"
        )
    elif folded in models:
        model = models[folded]
        yield f"{click.style(model.name, bold=True)}: {model.summary}\n"
        if model.clause_groups != (DEFAULT_GROUP,):
            yield f"COLUMN … FOR takes: {', '.join(model.clause_groups)}\n"
        yield from _options(model.help_groups)
        for other_name, our_name in model.renames:
            yield f"{click.style(other_name, fg='cyan')} is another name for {our_name}."
    # EMBEDDING is left to the next branch, which describes the embedding.* options.
    elif folded in ("column", "columns") or topic.upper() in USAGE.keys() - {"EMBEDDING"}:
        if topic.upper() in USAGE:
            yield USAGE[topic.upper()]
        else:
            yield from USAGE.values()
    elif folded in topics or verbs:
        yield from _grammar(verbs)
        if len(verbs) == 1:
            for name, meaning in verbs[0].help_entries().items():
                yield click.style(name, fg="cyan")
                yield from _wrapped(meaning, "    ")
            # Its options may stand under another heading, as those of EXPLAIN do under summary.
            topics.setdefault(folded, next(iter(verbs[0].help_topics().values()), []))
        yield from _options(topics.get(folded, []))
    else:
        known = [*(model.name for model in all_models()), *topics, "COLUMN"]
        raise Error(f"There is no help on {topic}.{suggest(topic, known)}")


def _grammar(verbs: Sequence[type[Verb]]) -> Iterator[str]:
    for verb in verbs:
        query = "query " if verb.keywords.startswith("TO ") else ""
        yield f"{query}{verb.keywords} {verb.usage}"
    for legend in dict.fromkeys(verb.legend for verb in verbs if verb.legend):
        yield f"    where {legend}"


def _options(groups: Groups) -> Iterator[str]:
    for option in describe(groups):
        yield click.style(option.name, fg="cyan") + (option.default and f" = {option.default}")
        yield from _wrapped(option.text, "    ")


def _wrapped(text: str, indent: str = "") -> list[str]:
    width = min(shutil.get_terminal_size().columns, 100)
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent="    ")
