"""Joins this process to a cluster in its role, and exits with a code that tells the launcher what
to do.

A member is one process of the cluster: the chief, a worker, a parameter server or the evaluator.
The launcher is whatever started the processes. The exit code PEER_LOST says that another process is
gone, and RESHAPE that the cluster must be started again with another number of processes.

A team is the object through which the training loop works with the other processes.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.cluster.collective import Collective
from sqlrec_runtime.families.network.cluster.evaluator import Evaluator
from sqlrec_runtime.families.network.cluster.members import ClusterTeam
from sqlrec_runtime.families.network.cluster.ports import refuse_open_ports
from sqlrec_runtime.families.network.cluster.servers import Coordinator, serve
from sqlrec_runtime.families.network.cluster.watchdog import Watchdog
from sqlrec_runtime.families.network.training.team import NetworkTeam
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.cluster import PEER_LOST, RESHAPE, Member, ReshapeRequest
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.blobs import UnavailableError

# These errors come from the model, and not from a lost connection.
_OWN_FAULTS = (tf.errors.ResourceExhaustedError, tf.errors.UnimplementedError)


@contextmanager
def joined(member: Member, settings: TrainSettings, place: str) -> Iterator[NetworkTeam]:
    """Gives the team in which this process trains. `place` is the location of the job's folder.

    In a cluster with parameter servers, the servers and workers only run what the chief sends them.
    They exit here, and never enter the block.
    """
    refuse_open_ports(member)
    seconds = settings.cluster.peer_timeout_secs
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")
    if member.shape.servers and member.role != "evaluator" and not member.is_chief:
        was_released = serve(member, seconds)
        _end(0 if was_released else PEER_LOST)
    watchdog = Watchdog(seconds, on_stall=lambda: _give_up(seconds))
    if member.role != "evaluator":
        watchdog.start()
    try:
        team = _team(member, settings, place)
        try:
            yield team
        except Error as error:
            if member.shape.servers and not isinstance(error, UnavailableError):
                team.finish()
            raise
        if not team.is_chief:  # Waiting for the chief to save the model is no stall.
            watchdog.stop()
        team.finish()
    except ReshapeRequest:
        _end(RESHAPE)
    except _OWN_FAULTS:
        raise
    except tf.errors.OpError as error:
        text = f"The {member.role} lost touch with its cluster: {_cause(error)}"
        emit(Notice(text, warning=True))
        _end(PEER_LOST)
    finally:
        watchdog.stop()


def _team(member: Member, settings: TrainSettings, place: str) -> NetworkTeam:
    if member.role == "evaluator":
        return Evaluator(member, settings, place)
    if member.shape.servers:
        return Coordinator(member, settings, place)
    if member.shape.workers > 1:
        return Collective(member, settings, place)
    return ClusterTeam(member, settings, place)


def _cause(error: tf.errors.OpError) -> str:
    """Returns TensorFlow's message without the operation's Python stack, which is indented."""
    skipped = (" ", "\t", "Graph execution error", "Detected at node")
    lines = [line for line in error.message.splitlines() if line and not line.startswith(skipped)]
    return " ".join(lines)[:200]


def _give_up(seconds: float) -> NoReturn:
    text = f"No peer has answered for {seconds:g} s (train.peer_timeout_secs)."
    emit(Notice(text, warning=True))
    _end(PEER_LOST)


def _end(code: int) -> NoReturn:
    # An orderly exit would wait for the very peers that are gone.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
