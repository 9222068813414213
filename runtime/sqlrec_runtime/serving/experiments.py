"""Follows the stores' experiments, and keeps their treatments loaded."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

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

_REPEAT_FAULT_SECONDS = 60


class RunningExperiment:
    """Threads may share it."""

    def __init__(
        self, experiment: Experiment, store: str | None, registry: Registry, metrics: Metrics
    ) -> None:
        self.experiment = experiment
        self.treatment_refs = [replace(ref, store=store) for ref in experiment.models[1:]]
        self._registry = registry
        self._metrics = metrics
        self._next_load = 0.0
        self._next_complaint = 0.0

    def treatment(self) -> tuple[LoadedModel, LoadedModel | None] | None:
        """Its model and ranker, or None if they could not be loaded. No request waits for a load."""
        model, *rankers = map(self._registry.held, self.treatment_refs)
        if model is None or None in rankers:
            return None
        return model, rankers[0] if rankers else None

    def load(self, rules: dict[str, str]) -> None:
        """Does nothing if the treatment is loaded, or has just failed to load."""
        if self.treatment() is not None or time.monotonic() < self._next_load:
            return
        try:
            model, *rankers = map(self._registry.get, self.treatment_refs)
        except Exception as error:  # A damaged file may fail in any library.
            self._next_load = time.monotonic() + RETRY_SECONDS
            self.complain(error)
            return
        options = self.options_over(rules)
        options.pop("skip_shown", None)
        # This only spares the first user a wait. A request's context may be all that it lacks.
        with suppress(Exception):
            model.recommend(k=1, then=rankers[0] if rankers else None, options=options)

    def options_over(self, usual: Mapping[str, object]) -> dict[str, object]:
        """The treatment's options replace the usual ones, but it cannot lift the server's --where."""
        own = self.experiment.options
        options = {**usual, **own}
        if "where" in usual and "where" in own:
            options["where"] = f"({usual['where']}\n) AND ({own['where']}\n)"
        return options

    def count(self, arm: str, treatment_failed: bool) -> None:
        self._metrics.record(ServedArm(self.experiment.name, arm, treatment_failed))

    def complain(self, error: Exception) -> None:
        if (now := time.monotonic()) >= self._next_complaint:
            self._next_complaint = now + _REPEAT_FAULT_SECONDS
            text = (
                f"The treatment of {self.experiment.name} has failed, so its users get the "
                f"control's list. {error}"
            )
            emit(Notice(text, warning=True))


@dataclass
class _FollowedStore:
    log: Experiments
    experiments: list[Experiment]  # As they were last read
    fault: str = ""


class ExperimentFollower:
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

    def on(self, ref: ModelRef) -> RunningExperiment | None:
        return self._running.get(ref)

    def served(self) -> list[tuple[Experiment, ModelRef]]:
        """All on the models that are served here, stopped ones too, each with its control."""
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
        """An experiment begins here only once its treatment has been loaded, or has failed to."""
        for store in self._stores.values():
            self._read(store)
        if self._live is not None:
            experiments = (each for store in self._stores.values() for each in store.experiments)
            self._live.hold_rows(wanted_holds(experiments, self._settings.live_days))
        wanted = self._wanted()
        for control, running in list(self._running.items()):
            if wanted.get(control) is not running:
                del self._running[control]
                emit(Notice(f"The experiment {running.experiment.name} has stopped."))
        self._registry.keep({ref for each in wanted.values() for ref in each.treatment_refs})
        for control, running in wanted.items():
            running.load(self._settings.rules)
            if control not in self._running:
                self._running[control] = running
                self._announce(running.experiment)

    def _read(self, store: _FollowedStore) -> None:
        """If that fails, every user stays in their arm."""
        try:
            store.experiments = store.log.all()
            store.fault = ""
        except Exception as error:  # The thread that follows the store must not end.
            self._metrics.record(FailedToFollow("experiments"))
            if store.fault != str(error):
                store.fault = str(error)
                emit(Notice(f"The experiments stay as they were. {error}", warning=True))

    def _wanted(self) -> dict[ModelRef, RunningExperiment]:
        """The running experiments on the models that are served here, by their controls."""
        wanted = {}
        for experiment, control in self.served():
            if experiment.is_running:
                running = self._running.get(control)
                if running is None or running.experiment != experiment:
                    running = RunningExperiment(
                        experiment, control.store, self._registry, self._metrics
                    )
                wanted[control] = running
        return wanted

    def _is_served(self, experiment: Experiment, location: str | None) -> bool:
        with suppress(Error):
            return self._registry.reference(experiment.control).store == location
        return False

    def _announce(self, experiment: Experiment) -> None:
        emit(Notice(f"The experiment {experiment.name} runs on {experiment.control}."))
        if self._live is None:
            text = "Its lists are not logged, so SHOW EXPERIMENT cannot count them. Add --live."
            emit(Notice(text, warning=True))
