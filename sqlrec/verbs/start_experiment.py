"""START EXPERIMENT: records an experiment, which running servers then take up.

An experiment has two arms. The *control* is the model that an alias names, after ON. The
*treatment* is the model after USING, with any ranker and recommend.* options. Servers either split
the users between the arms, or interleave both arms' lists for every user.
"""

from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at, experiment_name, model_ref
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.lists import THEN, parse_model_and_ranker
from sqlrec.statements.model_verb import OptionsVerb
from sqlrec_runtime.catalog.checks import check_ranker
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.list_checks import (
    ListRequirements,
    check_recommending,
    event_columns,
)
from sqlrec_runtime.spec.options.declaration import Groups, OptionError, names_in, read_group
from sqlrec_runtime.spec.options.experiments import TREATMENT_GROUPS, ExperimentOptions
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.moments import wall_clock
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.stored import StoredModel


@dataclass(frozen=True, kw_only=True)
class StartExperiment(OptionsVerb):
    keywords = "START EXPERIMENT"
    usage = "name ON model@alias USING model [THEN ranker] [WITH options]"
    takes = Want.NOTHING
    clauses = (
        Clause("ON", Want.STORED_MODEL, required=True),
        Clause("USING", Want.STORED_MODEL, required=True),
        THEN,
        WITH,
    )
    option_groups = [("experiment.", ExperimentOptions), *TREATMENT_GROUPS]  # noqa: RUF012

    name: syntax.Name
    control: syntax.Name
    treatment: syntax.Name
    ranker: syntax.Name | None

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        return {"experiment": cls.option_groups}

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        name = cursor.name("a name for the experiment")
        cursor.expect("ON")
        control = cursor.model()
        cursor.expect("USING")
        treatment, ranker = parse_model_and_ranker(cursor)
        options = cursor.options()
        return cls(name=name, control=control, treatment=treatment, ranker=ranker, options=options)

    def check(self) -> list[str]:
        notices = super().check()
        experiment_name(self.source, self.name)
        for name in filter(None, (self.control, self.treatment, self.ranker)):
            if model_ref(self.source, name).store is not None:
                message = (
                    "An experiment's models must be in the experiment's own store. "
                    "Name that store with --models."
                )
                raise self.source.error(message, name.span)
        if (control := model_ref(self.source, self.control)).alias is None:
            message = (
                f"An experiment runs ON the alias that users ask for, such as {control.name}@prod. "
                "To give a version an alias, use ALTER MODEL … SET ALIAS."
            )
            raise self.source.error(message, self.control.span)
        with at(self.source, self.treatment, self.options):
            self._rules.check(self.ranker is not None)
            is_interleaved = self.settings(ExperimentOptions).method == "interleave"
            if is_interleaved and "experiment.share" in self.values:
                message = "Interleaving gives every user both lists. Leave experiment.share out."
                raise OptionError("experiment.share", message, in_value=False)
        return notices

    def run(self, context: Context) -> Result:
        from sqlrec.statements.treatment_risks import risks_of  # It imports Arrow.

        source = self.source
        control_ref = model_ref(source, self.control)
        control = context.open_model(source, self.control)
        treatment = context.open_model(source, self.treatment)
        ranker = context.open_model(source, self.ranker) if self.ranker else None
        with at(source, self.control):
            ids = _ids_of(control)
        self._check_treatment(control, treatment, ranker)
        risks = list(risks_of(control, treatment, ranker, self._rules))
        settings = self.settings(ExperimentOptions)
        # If both arms name one alias, both follow it, so they differ only in the ranker and options.
        follows_control = model_ref(source, self.treatment) == control_ref
        experiment = Experiment(
            name=experiment_name(source, self.name),
            control=str(control_ref),
            first_version=control.metadata.version,
            treatment=str(control_ref if follows_control else treatment),
            ranker=None if ranker is None else str(ranker),
            options=self._treatment_options,
            method=settings.method,
            share=settings.share if settings.method == "split" else None,
            kinds={kind.name: kind.role for kind in ids.kinds},
            started=wall_clock(),
        )
        with at(source, self.name):
            context.store().experiments().start(experiment)
        if str(treatment) == str(control) and not (ranker or experiment.options):
            context.emit(Notice(f"Both arms get {control}, so this tests the set-up alone."))
        for text in risks:
            context.warn(text)
        return Result(message=_started_message(experiment))

    @property
    def _treatment_options(self) -> dict[str, object]:
        """The treatment's options after validation, so a number that was given as text is a number."""
        options: dict[str, object] = {}
        for _, group in TREATMENT_GROUPS:
            settings = self.settings(group)
            options |= settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        return options

    @property
    def _rules(self) -> Rules:
        names = names_in([("recommend.", RecommendOptions)])
        values = {name: value for name, value in self.values.items() if name in names}
        return Rules.read("RECOMMEND", values)

    def _check_treatment(
        self, control: StoredModel, treatment: StoredModel, ranker: StoredModel | None
    ) -> None:
        """Checks that the treatment and its ranker can answer the control's requests."""
        options = read_group(RecommendOptions, "recommend.", self.values)
        with at(self.source, self.treatment, self.options):
            for side in ("user", "item"):
                control_ids = _ids_of(control).of(side)
                treatment_ids = _ids_of(treatment).of(side)
                if len(control_ids) != len(treatment_ids):
                    raise Error(
                        f"{control} knows its {side}s by {listing(control_ids)}, and {treatment} by "
                        f"{listing(treatment_ids)}. Both arms get the same requests, so train it "
                        "with the same ids."
                    )
            asked = ListRequirements(items=True, given=False, seen=False, repeat=options.repeat)
            check_recommending(treatment.metadata, asked, similar=False)
            if ranker is None:
                ranked_label(treatment.metadata.label, options.label)
        if ranker is not None and self.ranker is not None:
            with at(self.source, self.ranker, self.options):
                check_ranker(ranker.metadata, options.label)


def _ids_of(model: StoredModel) -> EventColumns:
    """Returns a model's id columns, or raises an error if the model makes no lists."""
    if (ids := event_columns(model.metadata)) is None:
        raise Error(
            f"{model} makes no lists, and an experiment compares lists. Name a model of events or a "
            "TwoTower. A ranker goes after THEN."
        )
    return ids


def _started_message(experiment: Experiment) -> str:
    treatment = " THEN ".join(filter(None, (experiment.treatment, experiment.ranker)))
    if experiment.share is None:
        effect = f"The lists of {experiment.control} are merged with those of {treatment}."
    else:
        effect = (
            f"{100 * experiment.share:g}% of the users of {experiment.control} get {treatment}."
        )
    return f"Started {experiment.name}. {effect}"
