"""Gives a process its part in a cluster, and ends it so that a launcher knows what to do."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.cluster.collective import Collective
from sqlrec_runtime.families.network.cluster.evaluator import Evaluator
from sqlrec_runtime.families.network.cluster.members import Members
from sqlrec_runtime.families.network.cluster.servers import Coordinator, serve
from sqlrec_runtime.families.network.training.team import NetworkTeam
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.cluster import PEER_LOST, RESHAPE, Member, ReshapeRequest
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.blobs import UnavailableError

# These say that the model is at fault, and not the network.
_OWN_FAULTS = (tf.errors.ResourceExhaustedError, tf.errors.UnimplementedError)
_IDLE_SHARE = 0.05  # Of a core. gRPC's threads never rest altogether.


@contextmanager
def joined(member: Member, settings: TrainSettings, place: str) -> Iterator[NetworkTeam]:
    seconds = settings.cluster.peer_timeout_secs
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")
    if member.shape.servers and member.role != "evaluator" and not member.is_chief:
        _end(0 if serve(member, seconds) else PEER_LOST)
    finished = threading.Event()
    if member.role != "evaluator":
        threading.Thread(target=_watch, args=(seconds, finished), daemon=True).start()
    try:
        team = _team(member, settings, place)
        try:
            yield team
        except Error as error:
            if member.shape.servers and not isinstance(error, UnavailableError):
                team.finish()
            raise
        if not team.is_chief:  # The chief may be long in saving.
            finished.set()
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
        finished.set()


def _team(member: Member, settings: TrainSettings, place: str) -> NetworkTeam:
    if member.role == "evaluator":
        return Evaluator(member, settings, place)
    if member.shape.servers:
        return Coordinator(member, settings, place)
    return (Collective if member.shape.workers > 1 else Members)(member, settings, place)


def _cause(error: tf.errors.OpError) -> str:
    """TensorFlow's message, less the Python stack of the op, which it indents."""
    skipped = (" ", "\t", "Graph execution error", "Detected at node")
    lines = [line for line in error.message.splitlines() if line and not line.startswith(skipped)]
    return " ".join(lines)[:200]


def _watch(seconds: float, finished: threading.Event) -> None:
    """A peer that stalls leaves the main thread inside one call, and the process idle."""
    pause, main = min(seconds / 10, 5), threading.main_thread().ident or 0
    place, used, since = None, time.process_time(), time.monotonic()
    while not finished.wait(pause):
        frame, before, used = sys._current_frames()[main], used, time.process_time()
        if (frame, frame.f_lasti) != place or used - before > _IDLE_SHARE * pause:
            place, since = (frame, frame.f_lasti), time.monotonic()
        elif time.monotonic() - since > seconds:
            text = f"No peer has answered for {seconds:g} s (train.peer_timeout_secs)."
            emit(Notice(text, warning=True))
            _end(PEER_LOST)


def _end(code: int) -> NoReturn:
    # An orderly exit would wait for the very peers that are gone.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
