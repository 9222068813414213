"""Runs the pods of the stand-in for PAI: each is a shell with its job's command and variables.

[Variables] alibabacloud.com/help/en/pai/general-environment-variables shows TF_CONFIG.
[KubeDL]    github.com/kubedl-io/kubedl, controllers/tensorflow/tensorflow.go, is Alibaba's open
            controller of TFJobs. Its TF_CONFIG has the same form, and leaves the evaluator out.
[RAM]       alibabacloud.com/help/en/pai/user-guide/configure-the-dlc-ram-role: a job with a role gets
            temporary keys. The reply is the one that alibabacloud_credentials/provider/uri.py reads.

TensorFlow listens on every interface, so the pods share a network namespace that has only a
loopback. There each has its own port, where PAI would give it its own host.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import fake_oss
import fake_pai
from object_stores import LOOPBACK, Server
from servers import unavailable
from sqlrec_runtime.spec.cluster import PEER_LOST
from support import wait_until

ROLE_TOKEN = "dummy-role-token"
_NEW_NETWORK = 0x40000000
_FIRST_PORT = 2222


class PaiPods(ExitStack):
    def __init__(self, pai, store, folder):
        super().__init__()
        self._pai = pai
        self._folder = folder
        self.running = {}  # By the pods' ids
        # Only this thread enters the namespace. What it opens or starts is in there too.
        self._inside = self.enter_context(ThreadPoolExecutor(1))
        if self._inside.submit(ctypes.CDLL(None).unshare, _NEW_NETWORK).result() != 0:
            unavailable("This test needs the right to make network namespaces")
        self._inside.submit(subprocess.run, ["ip", "link", "set", "lo", "up"], check=True).result()
        self.door = self._serve(store.server_port, store.backend)
        self.door.lock = store.lock
        self._issuer = self._serve(0, _issue_keys)

    def tend(self, folder):
        """While the job in that folder runs. It looks seldom, to leave the cores to the pods."""

        def is_over():
            with self._pai.lock:
                for job in self._pai.fake.created:
                    self._catch_up(job)
            time.sleep(0.2)
            return folder.status().state != "running"

        wait_until(is_over, 600)

    def kill(self, pod):
        """As the kernel does when memory runs out: the pod's shell outlives the training."""
        shell = self.running[pod.id].pid
        (training,) = Path(f"/proc/{shell}/task/{shell}/children").read_text().split()
        os.kill(int(training), signal.SIGKILL)

    def _serve(self, port, backend):
        server = self._inside.submit(Server, LOOPBACK, port, backend, "").result()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server

    def _catch_up(self, job):
        if job.status == "Queuing":
            job.run()
            for pod in job.pods:
                self._start(job, pod)
        # Several pods may have ended since the last look. One that lost a peer ended after it.
        pods = [pod for pod in job.pods if pod.id in self.running]
        pods.sort(key=lambda pod: self.running[pod.id].poll() == PEER_LOST)
        for pod in pods:
            code = self.running[pod.id].poll()
            pod.log = (self._folder / pod.id).read_text(errors="replace").splitlines()
            if job.status != "Running":
                _end(self.running.pop(pod.id))
            elif code and pod.restart_policy == "OnFailure":
                self._start(job, pod)
            elif code is not None:
                del self.running[pod.id]
                job.end_pod(pod, succeeded=code == 0)

    def _start(self, job, pod):
        variables = job.request["Envs"] | {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(self._folder / f"{pod.id}-home"),
            "TMPDIR": str(self._folder),
        }
        if len(job.pods) > 1:  # The docs promise it only to a distributed job.
            variables["TF_CONFIG"] = json.dumps(tf_config(job, pod))
        if fake_pai.role_of(job.request) == fake_pai.ROLE:
            variables["ALIBABA_CLOUD_CREDENTIALS_URI"] = f"{self._issuer.endpoint}/credentials"
        with (self._folder / pod.id).open("a") as log:
            process = self._inside.submit(
                subprocess.Popen,
                ["sh", "-c", job.request["UserCommand"]],
                env=variables,
                cwd="/",
                stdout=log,
                stderr=log,
                start_new_session=True,
            ).result()
        self.running[pod.id] = process
        self.callback(_end, process)


def tf_config(job, pod):
    """[Variables], [KubeDL]"""
    cluster = {}
    for port, each in enumerate(job.pods, _FIRST_PORT):
        if each.type != "Evaluator":
            cluster.setdefault(each.type.lower(), []).append(f"localhost:{port}")
    task = {"type": pod.type.lower(), "index": pod.index}
    return {"cluster": cluster, "task": task, "environment": "cloud"}


def _issue_keys(*_):
    """[RAM]"""
    keys = {
        "Code": "Success",
        "AccessKeyId": fake_oss.KEY_ID,
        "AccessKeySecret": fake_oss.SECRET,
        "SecurityToken": ROLE_TOKEN,
        "Expiration": fake_pai.timestamp(time.time() + 3600),
    }
    return 200, {}, json.dumps(keys).encode()


def _end(shell):
    if shell.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()
