"""The page docs/options.md: every option of WITH, with its default and its meaning."""

from collections.abc import Iterator
from itertools import groupby

from sqlrec.shell.option_help import OptionHelp, describe, option_topics
from sqlrec.shell.reference.markdown import code, page, plain, table
from sqlrec_runtime.catalog.models import all_models
from sqlrec_runtime.spec.models.event_models import SHARED_BY_EVENT_MODELS
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.metrics import METRICS
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS, Optimizer
from sqlrec_runtime.spec.options.shared import LossChoice, OneOptimizer, TaskOptions

_INTRODUCTION = """\
Options follow WITH, as in `WITH train.epoch = 3, model.hidden_units = [64, 32]`. This page lists
them all: first those of the statements, and then those of each model. An option with no default
is off, or sqlrec chooses its value from the data. [Statements](statements.md) has the syntax."""


def options_page() -> str:
    paragraphs = [*_statements(), *_models(), *_optimizers(), *_losses(), *_metrics()]
    return page("Options", _INTRODUCTION, paragraphs)


def _option_table(options: list[OptionHelp]) -> str:
    rows = [(code(option.name), code(option.default), plain(option.text)) for option in options]
    return table(("Option", "Default", "Meaning"), rows)


def _statements() -> Iterator[str]:
    for topic, groups in option_topics().items():
        yield f"## {topic}"
        yield _option_table(describe(groups))


def _models() -> Iterator[str]:
    yield "## Models"
    yield (
        "The neural networks take the next options, and a combined estimator has two optimizers "
        "instead of one. Other models have no optimizer or loss. Forecasts, and models without a "
        "label, take none of these."
    )
    network_groups = (TaskOptions, OneOptimizer, LossChoice)
    yield _option_table(describe([("model.", group) for group in network_groups]))
    yield "### Models that learn from events"
    yield "Each of these models takes the next options, and those under its own name."
    yield _option_table(describe(SHARED_BY_EVENT_MODELS))
    for groups, with_same_options in groupby(all_models(), lambda model: model.own_groups):
        models = list(with_same_options)
        yield f"### {', '.join(model.name for model in models)}"
        if len({model.summary for model in models}) == 1:
            yield models[0].summary
        else:
            yield "\n".join(f"- `{model.name}`: {model.summary}" for model in models)
        yield _option_table(describe(groups))


def _optimizers() -> Iterator[str]:
    common = describe([("optimizer.", Optimizer)])
    yield "## Optimizers"
    yield (
        "All optimizers take the next options. "
        "TensorFlow 1's names for them work too, such as `AdagradOptimizer`."
    )
    yield _option_table(common)
    for name, optimizer in OPTIMIZERS.items():
        options = describe([("optimizer.", optimizer)])
        yield f"### {name}"
        yield _option_table([option for option in options if option not in common])


def _losses() -> Iterator[str]:
    rows = []
    for name, loss in LOSSES.items():
        options = describe([("loss.", loss.options)])
        arguments = [f"`{option.name} = {option.default}`: {option.text}" for option in options]
        rows.append((code(name), ", ".join(loss.tasks), " ".join(arguments)))
    yield "## Losses"
    yield table(("`model.loss`", "Labels", "Arguments"), rows)


def _metrics() -> Iterator[str]:
    rows = []
    for name, metric in METRICS.items():
        spellings = ", ".join(map(code, metric.spellings.split()))
        rows.append((code(name), ", ".join(metric.tasks), spellings))
    yield "## Metrics"
    yield table(("Metric", "Labels", "Also spelled"), rows)
