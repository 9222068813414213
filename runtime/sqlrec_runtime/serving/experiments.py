"""Follows the experiments in a server's model stores, and keeps their treatments loaded.

An experiment runs on a control, which is a model's name and alias such as home@prod. Its treatment
is another version, a ranker or other options, which some or all users get instead. START and STOP
EXPERIMENT write to the store, and each worker polls it here. `arms.py` makes the users' lists.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from sqlrec_runtime.errors import Error
from sqlrec_runtime.experiments.holds import wanted_holds
from sqlrec_runtime.live.live import Live
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.metrics import FailedToFollow, Metrics, ServedArm
from sqlrec_runtime.serving.registry import RETRY_SECONDS, Registry
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.store.experiments import Experiment, Experiments
from sqlrec_runtime.store.references import ModelRef

_REPEAT_FAULT_SECONDS = 60  # The least time between two warnings of one treatment's failure


class RunningExperiment:
    """One experiment as a worker runs it. Threads may share it."""

    def __init__(
        self, experiment: Experiment, store: str | None, registry: Registry, metrics: Metrics
    ) -> None:
        self.experiment = experiment
        # The treatment's model, and then its ranker if it has one
        self.treatment_refs = [replace(ref, store=store) for ref in experiment.models[1:]]
        self._registry = registry
        self._metrics = metrics
        self._next_load = 0.0
        self._next_warning = 0.0

    def treatment(self) -> tuple[LoadedModel, LoadedModel | None] | None:
        """Returns the treatment's model and ranker, or None if they are not loaded.

        It never loads them, so that no request waits for that.
        """
        model, *rankers = map(self._registry.get_if_loaded, self.treatment_refs)
        if model is None or None in rankers:
            return None
        return model, rankers[0] if rankers else None

    def load(self, rules: dict[str, str]) -> None:
        """Loads and warms up the treatment, unless it is loaded or has just failed to load.

        `rules` are the server's --where and --score.
        """
        if self.treatment() is not None or time.monotonic() < self._next_load:
            return
        try:
            model, *rankers = map(self._registry.get, self.treatment_refs)
        except Exception as error:  # A damaged file may fail in any library.
            self._next_load = time.monotonic() + RETRY_SECONDS
            self.warn_of_failure(error)
            return
        options = self.options_over(rules)
        options.pop("skip_shown", None)
        # This list is made only to spare the first user a wait. Its failure is ignored, since it
        # may merely lack the context that a real request would bring.
        with suppress(Exception):
            model.recommend(k=1, then=rankers[0] if rankers else None, options=options)

    def options_over(self, usual: Mapping[str, object]) -> dict[str, object]:
        """Returns the usual options with the treatment's laid over them.

        Two `where` rules are joined with AND, so that a treatment cannot lift the server's --where.
        """
        overrides = self.experiment.options
        options = {**usual, **overrides}
        if "where" in usual and "where" in overrides:
            # Each line break ends any comment at the end of a rule.
            options["where"] = f"({usual['where']}\n) AND ({overrides['where']}\n)"
        return options

    def count(self, arm: str, treatment_failed: bool) -> None:
        """Records in the metrics that this arm has served a list."""
        self._metrics.record(ServedArm(self.experiment.name, arm, treatment_failed))

    def warn_of_failure(self, error: Exception) -> None:
        """Logs that the treatment has failed, at most once a minute."""
        now = time.monotonic()
        if now >= self._next_warning:
            self._next_warning = now + _REPEAT_FAULT_SECONDS
            text = (
                f"The treatment of {self.experiment.name} has failed, so its users get the "
                f"control's list. {error}"
            )
            emit(Notice(text, warning=True))


@dataclass
class _FollowedStore:
    log: Experiments  # The store's record of its experiments
    experiments: list[Experiment]  # As they were last read
    fault: str = ""  # Why the last read failed, or empty


class ExperimentFollower:
    """The experiments on one worker's models. The worker calls `refresh` at each poll."""

    def __init__(
        self, settings: ServeSettings, registry: Registry, metrics: Metrics, live: Live | None
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._metrics = metrics
        self._live = live
        self._stores = {
            location: _FollowedStore(store.experiments(), [])
            for location, store in registry.stores().items()
        }
        self._running: dict[ModelRef, RunningExperiment] = {}
        self.refresh()

    def running_on(self, ref: ModelRef) -> RunningExperiment | None:
        """Returns the experiment that runs with `ref` as its control, if there is one."""
        return self._running.get(ref)

    def served(self) -> list[tuple[Experiment, ModelRef]]:
        """Returns all experiments on the served models, also stopped ones, each with its control."""
        return [
            (experiment, self._registry.reference(experiment.control))
            for location, store in self._stores.items()
            for experiment in store.experiments
            if self._is_served(experiment, location)
        ]

    @property
    def can_be_read(self) -> bool:
        return not any(store.fault for store in self._stores.values())

    def refresh(self) -> None:
        """Reads the stores, and starts and stops experiments to match them.

        An experiment begins here only once its treatment has been loaded, or has failed to load.
        """
        for store in self._stores.values():
            self._read(store)
        if self._live is not None:
            # The live store must keep the rows that the experiments' results need.
            experiments = chain.from_iterable(store.experiments for store in self._stores.values())
            self._live.hold_rows(wanted_holds(experiments, self._settings.live_days))
        should_run = self._should_run()
        for control, running in list(self._running.items()):
            if should_run.get(control) is not running:
                del self._running[control]
                emit(Notice(f"The experiment {running.experiment.name} has stopped."))
        treatments = chain.from_iterable(running.treatment_refs for running in should_run.values())
        self._registry.pin(set(treatments))
        for control, running in should_run.items():
            running.load(self._settings.rules)
            if control not in self._running:
                self._running[control] = running
                self._announce(running.experiment)

    def _read(self, store: _FollowedStore) -> None:
        """Reads a store's experiments. If that fails, the earlier ones go on running."""
        try:
            store.experiments = store.log.all()
            store.fault = ""
        except Exception as error:  # The thread that follows the store must not end.
            self._metrics.record(FailedToFollow("experiments"))
            if store.fault != str(error):
                store.fault = str(error)
                emit(Notice(f"The experiments stay as they were. {error}", warning=True))

    def _should_run(self) -> dict[ModelRef, RunningExperiment]:
        """Returns the running experiments on the served models, by their controls."""
        by_control = {}
        for experiment, control in self.served():
            if experiment.is_running:
                running = self._running.get(control)
                if running is None or running.experiment != experiment:
                    running = RunningExperiment(
                        experiment, control.store, self._registry, self._metrics
                    )
                by_control[control] = running
        return by_control

    def _is_served(self, experiment: Experiment, location: str | None) -> bool:
        """Whether this server serves the experiment's control, and from the store at `location`."""
        with suppress(Error):
            return self._registry.reference(experiment.control).store == location
        return False

    def _announce(self, experiment: Experiment) -> None:
        emit(Notice(f"The experiment {experiment.name} runs on {experiment.control}."))
        if self._live is None:
            text = "Its lists are not logged, so SHOW EXPERIMENT cannot count them. Add --live."
            emit(Notice(text, warning=True))
