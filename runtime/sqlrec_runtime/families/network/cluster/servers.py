"""Asynchronous training with parameter servers, which hold the model while workers run the steps.

Only the chief runs the training loop. It makes the batches, and queues them in chunks of a few
steps for whichever worker is free. Servers and workers run nothing but `serve`. The tables' rows
are spread over all servers, and the dense variables lie on the first. A member is one process of
the cluster.
"""

import hashlib
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from sqlrec_runtime.errors import count_of
from sqlrec_runtime.families.network.cluster import sizing
from sqlrec_runtime.families.network.cluster.graph_step import GraphTrainer
from sqlrec_runtime.families.network.cluster.members import ClusterTeam
from sqlrec_runtime.families.network.cluster.sharded import ShardedStorage
from sqlrec_runtime.families.network.embedding.in_graphs import row_gradients
from sqlrec_runtime.families.network.embedding.lookup import Lookup
from sqlrec_runtime.families.network.embedding.storage import NewStorage
from sqlrec_runtime.families.network.table_kinds import size_text
from sqlrec_runtime.families.network.training.feed import Step
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.step import Tensors, Trainer
from sqlrec_runtime.memory import memory_limit
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.cluster import SERVERS_FILE, Member, ReshapeRequest, Shape
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.settings import TrainSettings

_DENSE_DEVICE = "/job:ps/task:0/device:CPU:0"  # The first parameter server
_STEPS_IN_A_CHUNK = 10
_PROBE_SECONDS = 2.0  # How often the chief's port is tried, and how long each try may take


def serve(member: Member, timeout: float) -> bool:
    """Runs a server or a worker until the chief releases it, and then returns True.

    It returns False if the chief's port has not answered for `timeout` seconds.
    """
    stop_file = _stop_file(member, member.hosts[member.role][member.index])
    stop_file.unlink(missing_ok=True)
    server = _start_server(member)
    chief_address = (member.hosts.get("chief") or member.hosts["worker"])[0]
    host, _, port = chief_address.rpartition(":")
    answered_at = probed_at = time.monotonic()
    # `server` is always true. The variable only keeps the server alive while this waits.
    while server and not stop_file.exists():
        time.sleep(0.1)
        if time.monotonic() - probed_at > _PROBE_SECONDS:
            probed_at = time.monotonic()
            with (
                suppress(OSError),
                socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS),
            ):
                answered_at = time.monotonic()
            if time.monotonic() - answered_at > timeout:
                return False
    stop_file.unlink()
    time.sleep(0.5)  # The reply to the chief's write must still reach it.
    return True


def _start_server(member: Member) -> tf.distribute.Server:
    cluster = tf.train.ClusterSpec(member.training_hosts)
    return tf.distribute.Server(cluster, member.role, member.index, protocol="grpc")


def _stop_file(member: Member, address: str) -> Path:
    """Returns the file whose appearance tells the process at this address to exit.

    TensorFlow has no call that stops a server, so the chief makes the server write this file.
    """
    # Clusters in separate network namespaces may draw the same port, so the name covers all ports.
    everyone = repr((address, sorted(member.training_hosts.items())))
    return Path("/tmp", f"sqlrec-{hashlib.sha256(everyone.encode()).hexdigest()[:32]}")


class Coordinator(ClusterTeam):
    """The chief's team in a cluster with parameter servers."""

    def __init__(self, member: Member, settings: TrainSettings, place: str) -> None:
        super().__init__(member, settings, place)
        self.is_elastic = settings.cluster.max_ps is not None and member.has_launcher
        self._has_warned = False
        hosts = member.training_hosts
        if "chief" not in hosts:
            # The first worker is also the chief, which needs an address of its own: any free port.
            self._server = _start_server(member)
            with socket.create_server(("", 0)) as probe:
                host = hosts["worker"][0].rpartition(":")[0]
                hosts = hosts | {"chief": [f"{host}:{probe.getsockname()[1]}"]}
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(hosts), task_type="chief", task_id=0, rpc_layer="grpc"
        )
        self._queue = tf.distribute.coordinator.ClusterCoordinator(
            tf.distribute.ParameterServerStrategy(resolver)
        )

    @property
    def new_storage(self) -> NewStorage:
        servers = range(self.member.shape.servers)
        return partial(ShardedStorage, [f"/job:ps/task:{index}/device:CPU:0" for index in servers])

    def make_room(self, table_bytes: int, may_shrink: bool = True) -> None:
        """With train.max_ps, asks for as many servers as tables of this size need.

        It raises ReshapeRequest to have the cluster started again, or warns if the servers are full
        and no more can be had. Without `may_shrink`, it never asks for fewer than there are.
        """
        options = self.settings.cluster
        shape = self.member.shape
        if options.max_ps is None:
            return
        room = sizing.room_of(options.ps_memory * 2**20 if options.ps_memory else memory_limit())
        # The least is what the statement or a later `sqlrec scale` asked for.
        least = replace(shape, servers=Shape.of(options).servers).as_scaled(self.place.get).servers
        needed = min(sizing.servers_for(table_bytes, room, shape.servers), options.max_ps)
        count = max(needed, least if may_shrink else shape.servers)
        text = (
            f"The tables take {size_text(table_bytes)}, and a server counts as full "
            f"at {size_text(sizing.FULL * room)}."
        )
        if self.is_elastic and count != shape.servers:
            self.place.put(SERVERS_FILE, str(needed).encode())
            emit(Notice(f"{text} Going from {count_of(shape.servers, 'server')} to {count}."))
            raise ReshapeRequest
        if sizing.is_full(table_bytes, room, shape.servers) and not self._has_warned:
            self._has_warned = True
            fix = "Raise train.max_ps" if self.is_elastic else "Give more --ps_hosts"
            have = count_of(shape.servers, "server")
            emit(Notice(f"{text} With {have}, memory may run out. {fix}.", warning=True))

    def dense_device(self) -> AbstractContextManager[object]:
        return tf.device(_DENSE_DEVICE)

    def trainer(self, model: NeuralModel, batch_size: int, is_long: bool) -> Trainer:
        return _QueueTrainer(self, self._queue, model, batch_size)

    def finish(self) -> None:
        """Tells every other server and worker to exit."""
        super().finish()
        if self.member.is_forked_here:
            # Their launcher kills them, and would do so before they had removed their stop files.
            return
        for role in ("worker", "ps"):
            for index, address in enumerate(self.member.hosts[role]):
                if (role, index) != (self.member.role, self.member.index):
                    with (
                        suppress(tf.errors.OpError),
                        tf.device(f"/job:{role}/task:{index}/device:CPU:0"),
                    ):
                        tf.io.write_file(str(_stop_file(self.member, address)), "")


class _QueueTrainer(GraphTrainer):
    """Queues chunks of steps. Each goes to a free worker, and to another if that one is lost."""

    def __init__(
        self,
        team: Coordinator,
        queue: tf.distribute.coordinator.ClusterCoordinator,
        model: NeuralModel,
        batch_size: int,
    ) -> None:
        self._team = team
        self._queue = queue
        self._chunk: list[list[np.ndarray]] = []
        self._scheduled: deque[tf.distribute.coordinator.RemoteValue] = deque()
        # The steps queued so far. The optimizers' own counters miss some, since several workers raise
        # them at once, so `wait_for_steps` sets them to this.
        self._steps_done: int | None = None
        self._loss: float | None = None
        super().__init__(model, batch_size)
        self._update = self._trace()

    def _build_optimizers(self) -> None:
        with self._team.dense_device():
            super()._build_optimizers()

    def _apply(self, gradients: Tensors) -> None:
        with self._team.dense_device():  # So that the optimizer's state need not travel
            super()._apply(gradients)

    @property
    def _generation(self) -> int:
        """A number that changes when a table has new variables, so the graph must be traced again."""
        return sum(table.generation for table in self.model.tables)

    def _step(self, number: tf.Tensor, lookups: list[Lookup], *batch: tf.Tensor) -> tf.Tensor:
        fetched, embedded = self._fetch(lookups)
        loss, embedding_gradients, dense_gradients = self._loss_and_gradients(embedded, *batch)
        self._apply(dense_gradients)
        table_gradients = list(
            map(row_gradients, embedding_gradients, lookups, self.model.layout.tables)
        )
        self._update_tables(lookups, fetched, table_gradients, number)
        return loss

    def _trace(self) -> Callable[..., tf.Tensor]:
        """Returns the graph that runs a chunk of steps on a worker, and gives their mean loss.

        The graph takes the first step's number, `bounds`, and each of a step's arrays concatenated
        over the chunk. Step i has the rows from bounds[i, n] up to bounds[i + 1, n] of array n.
        """
        self._traced_generation = self._generation
        signature = self._signature
        specs = tf.nest.flatten(signature)

        def run_chunk(first: tf.Tensor, bounds: tf.Tensor, *joined: tf.Tensor) -> tf.Tensor:
            def run_step(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                parts = [
                    tf.ensure_shape(each[bounds[index, n] : bounds[index + 1, n]], spec.shape)
                    for n, (each, spec) in enumerate(zip(joined, specs, strict=True))
                ]
                number = first + tf.cast(index, tf.float32)
                loss = self._step(number, *tf.nest.pack_sequence_as(signature, parts))
                return index + 1, total + loss

            count = tf.shape(bounds)[0] - 1
            total = tf.while_loop(
                lambda index, _: index < count, run_step, (0, 0.0), parallel_iterations=1
            )[1]
            return total / tf.cast(count, tf.float32)

        joined = [tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in specs]
        heading = tf.TensorSpec([]), tf.TensorSpec([None, len(specs)], tf.int32)
        return tf.function(run_chunk, autograph=False).get_concrete_function(*heading, *joined)

    def train(self, step: Step) -> float:
        """Adds the step to the current chunk, and returns the loss of the latest chunk to come back."""
        if self._traced_generation != self._generation:
            self._update = self._trace()
        self._note_changes(step)
        self._chunk.append(tf.nest.flatten(step))
        if self._loss is None:  # The first step runs at once, so that there is a loss to return.
            self.wait_for_steps()
        elif len(self._chunk) == _STEPS_IN_A_CHUNK:
            self._schedule()
            # Two chunks for each worker stay queued, so that none of them idles.
            self._wait(2 * self._team.member.shape.workers)
        return float(self._loss or 0.0)

    def wait_for_steps(self) -> None:
        if self._chunk:
            self._schedule()
        self._wait(left=0)
        self._queue.join()
        if self._steps_done is not None:
            for optimizer, _ in self._optimizers:
                optimizer.iterations.assign(self._steps_done)
        self._steps_done = None

    def _schedule(self) -> None:
        """Puts the current chunk into the queue."""
        if self._steps_done is None:
            self._steps_done = int(self._optimizers[0][0].iterations.numpy())
        lengths = [[len(array) for array in step] for step in self._chunk]
        bounds = np.cumsum([[0] * len(lengths[0]), *lengths], axis=0, dtype=np.int32)
        joined = [tf.constant(np.concatenate(parts)) for parts in zip(*self._chunk, strict=True)]
        arguments = (tf.constant(self._steps_done + 1, tf.float32), tf.constant(bounds), *joined)
        self._scheduled.append(self._queue.schedule(self._update, arguments))
        self._steps_done += len(self._chunk)
        self._chunk = []

    def _wait(self, left: int) -> None:
        """Waits until at most `left` chunks are unfinished."""
        while len(self._scheduled) > left:
            try:
                self._loss = float(self._scheduled.popleft().fetch())
            except Exception:
                self._queue.join()  # It raises the first cause.
                raise
