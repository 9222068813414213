"""The record of a model store's experiments, each of which tests a treatment against a control.

They are kept as a numbered log under .experiments/, like the aliases of aliases.py. Each entry
holds all the experiments, and the newest entry (the head) counts. An entry can be created only
once, so a change is a compare-and-swap.
"""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.lists.event_options import Role
from sqlrec_runtime.spec.options.experiments import Method
from sqlrec_runtime.spec.values.moments import wall_clock
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.blobs import Blob, Blobs
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.references import ModelRef

FORMAT = 1  # The number of the entries' layout. An entry with a higher one is refused.
_PREFIX = ".experiments/"  # No model's name starts with a dot.


class Experiment(BaseModel):
    """One experiment. Its models are in the same store. Times are microseconds since 1970."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    control: str  # The model that is served now, as name@alias
    first_version: int  # The version that the control's alias named at the start
    treatment: str  # The model to try: name@number, or the control's alias, which it then follows
    ranker: str | None  # The treatment's model after THEN, as name@number
    options: dict[str, Any]  # The treatment's recommend.* options, without that prefix
    method: Method
    share: float | None  # The share of users who get the treatment, if the method is a split
    kinds: dict[str, Role]  # The kinds of event that the control knew at the start
    started: int
    stopped: int | None = None

    @property
    def is_running(self) -> bool:
        return self.stopped is None

    @property
    def models(self) -> list[ModelRef]:
        names = (self.control, self.treatment, self.ranker)
        return [ModelRef.parse(name) for name in names if name]


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int
    experiments: list[Experiment]


class Experiments:
    """Reads and changes the log of experiments."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._last_read: tuple[Blob, list[Experiment]] | None = None

    def all(self) -> list[Experiment]:
        """Returns running and stopped experiments, in the order in which they were started."""
        return self._head()[1]

    def running(self) -> list[Experiment]:
        return [each for each in self.all() if each.is_running]

    def running_on(self, control: str) -> Experiment | None:
        return next((each for each in self.running() if each.control == control), None)

    def find(self, name: str) -> Experiment:
        return self._named(name, self.all())

    def start(self, experiment: Experiment) -> None:
        """Records a new experiment. Raises if it clashes with another, or a model is dropped."""

        def add(experiments: list[Experiment]) -> list[Experiment]:
            for other in experiments:
                _refuse_clash(experiment, other)
            return [*experiments, experiment]

        # A drop reads this log before it appends to the aliases' log. So with the steps in this
        # order, either the drop sees the experiment, or the second step sees the drop.
        self._change(add)
        try:
            for ref in experiment.models:
                Aliases(self._blobs, ref.name).confirm(ref)
        except Error:
            self._change(
                lambda recorded: [each for each in recorded if each.name != experiment.name]
            )
            raise

    def stop(self, name: str) -> Experiment:
        def mark(experiments: list[Experiment]) -> list[Experiment]:
            experiment = self._named(name, experiments)
            if not experiment.is_running:
                raise Error(f"{name} has been stopped already. SHOW EXPERIMENT gives its result.")
            stopped = experiment.model_copy(update={"stopped": wall_clock()})
            return [stopped if each is experiment else each for each in experiments]

        return self._named(name, self._change(mark))

    def versions_in_use(self, name: str, aliases: dict[str, int]) -> dict[int, str]:
        """Maps each version of model `name` that a running experiment serves to the experiment's name.

        `aliases` has the version of each of that model's aliases.
        """
        in_use = {}
        for experiment in self.running():
            for ref in experiment.models:
                version = ref.version or aliases.get(ref.alias or "")
                if ref.name == name and version:
                    in_use[version] = experiment.name
        return in_use

    def _named(self, name: str, experiments: list[Experiment]) -> Experiment:
        by_name = {each.name: each for each in experiments}
        if name not in by_name:
            hint = suggest(name, by_name) or " START EXPERIMENT starts one."
            raise Error(f"There is no experiment {name} in {self._blobs.location}.{hint}")
        return by_name[name]

    def _change(self, change: Callable[[list[Experiment]], list[Experiment]]) -> list[Experiment]:
        """Appends `change(experiments)` to the log, and returns it.

        `change` runs again if another process has changed the log meanwhile.
        """
        while True:
            number, experiments = self._head()
            entry = _Entry(format=FORMAT, experiments=change(experiments))
            key = f"{_PREFIX}{number + 1:08}.json"
            if self._blobs.create(key, entry.model_dump_json().encode()):
                return entry.experiments

    def _head(self) -> tuple[int, list[Experiment]]:
        """Returns the number of the newest entry, and its experiments."""
        entries = {}
        for blob in self._blobs.blobs(_PREFIX):
            number = blob.key.removeprefix(_PREFIX).removesuffix(".json")
            if number.isdecimal():
                entries[int(number)] = blob
        if not entries:
            return 0, []
        head = entries[max(entries)]
        if self._last_read is None or self._last_read[0] != head:  # A server asks every second.
            self._last_read = head, self._read(head.key)
        return max(entries), self._last_read[1]

    def _read(self, key: str) -> list[Experiment]:
        try:
            body = json.loads(self._blobs.get(key) or b"")
            if body["format"] > FORMAT:
                raise Error(
                    f"The experiments in {self._blobs.location} were saved by a newer sqlrec (format "
                    f"{body['format']}; this one reads up to {FORMAT}). Upgrade sqlrec."
                )
            return _Entry.model_validate(body).experiments
        except (ValueError, KeyError, TypeError, DamagedError):
            raise DamagedError(
                f"{key} in {self._blobs.location} is damaged. Restore it, or delete it to get the "
                "experiments as they were before their last change."
            ) from None


def _refuse_clash(new: Experiment, other: Experiment) -> None:
    if other.name == new.name and other.is_running:
        raise Error(f"{new.name} is running already. Choose another name.")
    if other.name == new.name:
        raise Error(
            f"{new.name} has run before. Choose another name, so that the two results stay apart "
            "and the users are split anew."
        )
    if other.is_running and other.control == new.control:
        raise Error(
            f"{other.name} is running on {new.control}, and an alias has one experiment at a time. "
            f"STOP EXPERIMENT {other.name} first."
        )
