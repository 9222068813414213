"""What \\h prints."""

import shutil
import textwrap
from collections.abc import Iterator

import click

from sqlrec.compiler.columns import USAGE
from sqlrec.shell.option_help import SHARED_GROUPS, describe, groups_of, topic_of
from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.columns import DEFAULT_GROUP
from sqlrec_runtime.spec.models.catalog import all_models
from sqlrec_runtime.spec.models.types import Groups
from sqlrec_runtime.spec.programs import BUILT_IN

_STATEMENTS = """\
query TO TRAIN Model [WITH options] {COLUMN columns [FOR group]} [LABEL name {, name}]
    [USING [IF EXISTS] model] INTO name
query TO PREDICT [[schema.]table.]column [WITH options] USING model
query TO EVALUATE model [THEN ranker] {, …} lists [WITH options] [LABEL name] [INTO table]
query TO EXPLAIN model [WITH options] [USING explainer] [INTO table]
query TO RECOMMEND k [SIMILAR] lists [WITH options] USING model [THEN ranker] [INTO table]
query TO EMBED [[schema.]table.]column [WITH options] USING model
query TO PROMOTE model AS alias lists [WITH options] [INTO table]
    where lists is [FROM (items)] [GIVEN (events)] [EXCEPT (pairs)]
query TO MONITOR model [WITH options] [INTO table]
query TO ( MAXIMIZE | MINIMIZE ) objective [CONSTRAINT rules] WITH options [USING solver] [INTO table]
    where a rule is expression (<= | >= | =) expression [GROUP BY column]
query TO RUN local CMD "program" {, "argument"} [INTO table {, table}]
SHOW ( MODELS | VERSIONS name | TRAIN model | FEATURES model | TRIALS model ) [INTO table]
SHOW EMBEDDINGS model COLUMN name [INTO table]
EXPORT MODEL model TO 'folder' [WITH options]
ALTER MODEL model (SET | DROP) ALIAS alias
DROP MODEL [IF EXISTS] model [CASCADE]"""


def help_lines(topic: str) -> Iterator[str]:
    folded = topic.lower().removeprefix("to ").removesuffix(".")
    models = {model.name.lower(): model for model in all_models()}
    topics = {topic_of(prefix, group): groups_of(prefix, group) for prefix, group in SHARED_GROUPS}
    topics |= dict.fromkeys(("maximize", "minimize"), topics["solver"])
    statements = [line for line in _STATEMENTS.splitlines() if folded.upper() in line.split()]
    if not topic:
        yield _STATEMENTS
        yield ""
        yield from _wrapped("Models: " + ", ".join(model.name for model in all_models()))
        yield from _wrapped(f"\\h takes a model, COLUMN, RUN, or one of: {', '.join(topics)}")
    elif folded in models:
        model = models[folded]
        yield f"{click.style(model.name, bold=True)}: {model.summary}\n"
        if model.clause_groups != (DEFAULT_GROUP,):
            yield f"COLUMN … FOR takes: {', '.join(model.clause_groups)}\n"
        yield from _options(model.help_groups)
        for theirs, ours in model.renames:
            yield f"{click.style(theirs, fg='cyan')} is another name for {ours}."
    elif folded in ("column", "columns") or topic.upper() in USAGE.keys() - {"EMBEDDING"}:
        yield from [USAGE[topic.upper()]] if topic.upper() in USAGE else USAGE.values()
    elif folded in topics or statements:
        yield from statements
        if any(" lists " in line for line in statements):
            yield next(line for line in _STATEMENTS.splitlines() if "where lists" in line)
        if any(" rules]" in line for line in statements):
            yield next(line for line in _STATEMENTS.splitlines() if "where a rule" in line)
        for name, program in BUILT_IN.items() if folded == "run" else ():
            yield click.style(name, fg="cyan") + "".join(f" --{each}" for each in program.arguments)
            yield from _wrapped(f"{program.summary}.", "    ")
        yield from _options(topics.get(folded, []))
    else:
        known = [*(model.name for model in all_models()), *topics, "COLUMN"]
        raise Error(f"There is no help on {topic}.{suggest(topic, known)}")


def _options(groups: Groups) -> Iterator[str]:
    for option in describe(groups):
        yield click.style(option.name, fg="cyan") + (option.default and f" = {option.default}")
        yield from _wrapped(option.text, "    ")


def _wrapped(text: str, indent: str = "") -> list[str]:
    width = min(shutil.get_terminal_size().columns, 100)
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent="    ")
