"""Synchronous training: every worker holds the whole model, and all add up their gradients.

Every worker runs the same training loop on the same batches, and computes the gradients of its
share of each batch. One all-reduce sums them. The chief is the first worker, and the only one that
validates and writes. It broadcasts what it decides or reads.

A team is the set of processes that share a training. A table row is one id's embedding, and any
other row is an example of the batch.
"""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.python.eager import context

from sqlrec_runtime.families.network.cluster.graph_step import GraphTrainer
from sqlrec_runtime.families.network.cluster.members import ClusterTeam
from sqlrec_runtime.families.network.embedding.in_graphs import row_gradients
from sqlrec_runtime.families.network.embedding.lookup import Lookup
from sqlrec_runtime.families.network.embedding.storage import NewStorage, VariableStorage
from sqlrec_runtime.families.network.training.feed import Step
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.step import Trainer, suits_xla
from sqlrec_runtime.spec.cluster import Member
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.blobs import Blob, Blobs

Decision = TypeVar("Decision")


class Collective(ClusterTeam):
    """The team of synchronous workers.

    Each has plain variables of its own. They start from the same seed, and stay equal because all
    workers apply the same summed gradients.
    """

    def __init__(self, member: Member, settings: TrainSettings, place: str) -> None:
        super().__init__(member, settings, place)
        cluster = tf.train.ClusterSpec(member.training_hosts)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            cluster, task_type=member.role, task_id=member.index, rpc_layer="grpc"
        )
        _set_heartbeat_timeout(member, settings.cluster.peer_timeout_secs)
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        self.size = member.shape.workers
        self.rank = member.index
        if member.role == "worker" and "chief" in member.hosts:
            self.rank += 1  # A separate chief has the rank 0.

    def summed(self, tensor: tf.Tensor) -> tf.Tensor:
        """Returns the sum of this tensor over all workers, who must all make the call."""
        return self._strategy.reduce(tf.distribute.ReduceOp.SUM, tensor, axis=None)

    @property
    def new_storage(self) -> NewStorage:
        return VariableStorage

    def trainer(self, model: NeuralModel, batch_size: int, is_long: bool) -> Trainer:
        xla = is_long and suits_xla(model, batch_size)
        return _CollectiveTrainer(self, model, batch_size, xla)

    def agreed(self, decide: Callable[[], Decision]) -> Decision:
        return json.loads(self.broadcast(lambda: json.dumps(decide()).encode()) or b"")

    def broadcast(self, read: Callable[[], bytes | None]) -> bytes | None:
        """Runs `read` on the chief, and returns its result on every worker.

        It uses two all-reduces, of the length and of the bytes, to which the other workers add
        zeros.
        """
        data = read() if self.is_chief else b""
        # A length of -1 stands for None.
        size = int(self.summed(tf.constant([-1 if data is None else len(data)], tf.int64))[0])
        if size < 0:
            return None
        # The bytes travel as int64s, so they are padded to a multiple of 8.
        words = np.frombuffer((data or b"").ljust(size + 8 - size % 8, b"\0"), np.int64)
        return self.summed(tf.constant(words)).numpy().tobytes()[:size]

    def shared(self, blobs: Blobs) -> Blobs:
        return cast(Blobs, _ChiefsBlobs(self, blobs))

    def finish(self) -> None:
        super().finish()
        self.agreed(lambda: None)  # A barrier. A worker that left early would seem lost.


def _set_heartbeat_timeout(member: Member, seconds: float) -> None:
    """Lengthens TensorFlow's wait for a silent peer, which is 5 to 10 s and has no public setting."""
    hosts = member.training_hosts
    config = ConfigProto().experimental.coordination_config
    jobs = [
        config.coordinated_job_list.add(name=role, num_tasks=len(hosts[role])) for role in hosts
    ]
    context.context().configure_coordination_service(
        service_type="standalone",
        service_leader=f"/job:{'chief' if 'chief' in hosts else 'worker'}/task:0",
        # Four times `seconds`: half of this timeout may already have passed when a peer stalls, and
        # our own watchdog, which waits `seconds`, must fire first.
        heartbeat_timeout_in_ms=int(4000 * seconds),
        coordinated_jobs=jobs,
    )


class _ChiefsBlobs:
    """A read-only view of the chief's blobs. Each read is broadcast to all workers."""

    def __init__(self, team: Collective, blobs: Blobs) -> None:
        self._team = team
        self._blobs = blobs

    def get(self, key: str) -> bytes | None:
        return self._team.broadcast(partial(self._blobs.get, key))

    def blobs(self, prefix: str) -> list[Blob]:
        return [Blob(*each) for each in self._team.agreed(partial(self._blobs.blobs, prefix))]


class _CollectiveTrainer(GraphTrainer):
    """Each worker makes the whole batch and runs its share. So all update the same table rows."""

    def __init__(self, team: Collective, model: NeuralModel, batch_size: int, xla: bool) -> None:
        self._team = team
        self._compute_gradients = tf.function(
            self._loss_and_gradients, jit_compile=xla, autograph=False
        )
        self._apply_all = tf.function(self._apply, jit_compile=xla, autograph=False)
        super().__init__(model, batch_size, shares=team.size)

        def flat_step(*tensors: tf.Tensor) -> tf.Tensor:
            return self._step(*tf.nest.pack_sequence_as(self._signature, tensors))

        # Batches touch different numbers of table rows, so each call's all-reduce needs a new key.
        # TensorFlow's own call draws one, where `Graphs` would repeat the first.
        step_function = tf.function(flat_step, autograph=False)
        self._update = step_function.get_concrete_function(*tf.nest.flatten(self._signature))

    def train(self, step: Step) -> float:
        size = math.ceil(len(step.weights) / self._team.size)
        # All shares must be equally long. So the last reaches back into the rows of the one before,
        # and gives those rows no weight.
        first_own_row = self._team.rank * size
        start = min(first_own_row, len(step.weights) - size)
        examples = slice(start, start + size)
        weights = step.weights[examples] * (np.arange(start, start + size) >= first_own_row)
        lookups = [
            _lookup_for(examples, lookup, layout.cells)
            for lookup, layout in zip(step.lookups, self.model.layout.tables, strict=True)
        ]
        self._note_changes(step)
        share = Step(lookups, step.numbers[examples], step.targets[examples], weights)
        return float(np.asarray(self._update(*tf.nest.flatten(share))))

    def _step(self, lookups: list[Lookup], *batch: tf.Tensor) -> tf.Tensor:
        model = self.model
        number = self._step_number()
        fetched, embedded = self._fetch(lookups)
        loss, embedding_gradients, dense_gradients = self._compute_gradients(embedded, *batch)
        table_gradients = list(
            map(row_gradients, embedding_gradients, lookups, model.layout.tables)
        )
        # Everything is flattened into one vector, so that one all-reduce carries it all.
        parts = [loss, *table_gradients, *dense_gradients]
        flat = self._team.summed(tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0))
        sums = tf.split(flat, tf.stack([tf.size(part) for part in parts]), num=len(parts))
        loss, *sums = (
            tf.ensure_shape(tf.reshape(total, tf.shape(part)), part.shape)
            for total, part in zip(sums, parts, strict=True)
        )
        self._apply_all(sums[len(lookups) :])
        self._update_tables(lookups, fetched, sums[: len(lookups)], number)
        return loss


def _lookup_for(examples: slice, lookup: Lookup, cells_per_example: int) -> Lookup:
    """Narrows a batch's lookup to these examples. It still fetches the whole batch's table rows."""
    first_cell = examples.start * cells_per_example
    items = slice(*np.searchsorted(lookup.cells, [first_cell, examples.stop * cells_per_example]))
    return Lookup(
        lookup.rows,
        lookup.single[examples],
        lookup.items[items],
        lookup.cells[items] - first_cell,
        lookup.weights[items],
    )
