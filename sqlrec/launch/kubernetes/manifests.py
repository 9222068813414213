"""Builds the Kubernetes objects of a training: a NetworkPolicy, a Service, and a Job for each role.

The headless Service gives the pods their host names, and the policy admits only traffic between
them. The objects are built as data, so no text of a user's can become YAML syntax.

A *start* is one attempt to run the training's cluster, and its *shape* is the number of pods in
each role. A *dispensable* pod can be replaced while training goes on.
"""

import math
from copy import deepcopy
from dataclasses import dataclass

from sqlrec.launch.kubernetes.pod_template import CONTAINER, merged
from sqlrec.launch.kubernetes.target import KubernetesTarget, Manifest
from sqlrec.launch.pods.training import Training
from sqlrec_runtime.cluster.peers import PORT
from sqlrec_runtime.cluster.pod import GAVE_UP
from sqlrec_runtime.cluster.roles import MAX_REPLACEMENTS, is_dispensable
from sqlrec_runtime.spec.cluster import Shape

JOB_LABEL = "sqlrec/job"
START_LABEL = "sqlrec/start"
ROLE_LABEL = "sqlrec/role"
_USER = 10001  # The id of the image's user and group, as in the Dockerfile
_FOLDER = "/job"  # A pod's working and home folder
# Kubernetes removes an ended Job after this time, in case sqlrec has died and cannot.
_LINGER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Manifests:
    target: KubernetesTarget
    training: Training

    def all(self, name: str, shape: Shape) -> list[Manifest]:
        """Returns the objects of the start called `name`, in the order in which to create them.

        The policy comes first, so that no port is ever open without it.
        """
        jobs = [self._job(name, shape, role) for role in shape.counts]
        return [self._policy(name), self._service(name), *jobs]

    def _labels(self, name: str) -> dict[str, str]:
        return {JOB_LABEL: self.training.job, START_LABEL: name}

    def _object(self, api: str, kind: str, name: str, spec: Manifest, suffix: str = "") -> Manifest:
        labels = {"app.kubernetes.io/managed-by": "sqlrec"} | self._labels(name)
        metadata: Manifest = {"name": name + suffix, "labels": labels}
        if self.target.namespace:
            metadata["namespace"] = self.target.namespace
        return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}

    def _policy(self, name: str) -> Manifest:
        spec = {
            "podSelector": {"matchLabels": self._labels(name)},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": self._labels(name)}}]}],
        }
        return self._object("networking.k8s.io/v1", "NetworkPolicy", name, spec)

    def _service(self, name: str) -> Manifest:
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": self._labels(name),
            "ports": [{"name": "tensorflow", "port": PORT}],
        }
        return self._object("v1", "Service", name, spec)

    def _job(self, name: str, shape: Shape, role: str) -> Manifest:
        pod = {
            "restartPolicy": "Never",
            "subdomain": name,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 5,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "fsGroup": _USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [self._container(name, shape, role)],
            "volumes": [{"name": volume, "emptyDir": {}} for volume in ("job", "tmp")],
        }
        base_template = {
            "metadata": {"labels": self._labels(name) | {ROLE_LABEL: role}},
            "spec": pod,
        }
        template = merged(base_template, deepcopy(self.target.pod_template or {}))
        # The resources that a statement asks for one role override those that the template gives to
        # all.
        container = template["spec"]["containers"][0]
        container["resources"] = merged(container.get("resources", {}), self._resources(role))
        codes = {"containerName": CONTAINER, "operator": "In", "values": [GAVE_UP]}
        spec = {
            "completionMode": "Indexed",
            "completions": shape.counts[role],
            "parallelism": shape.counts[role],
            # If any other pod is lost, the whole cluster must start again, which the launcher does.
            "backoffLimit": MAX_REPLACEMENTS if is_dispensable(role, shape) else 0,
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": codes}]},
            "ttlSecondsAfterFinished": _LINGER_SECONDS,
            "template": template,
        }
        return self._object("batch/v1", "Job", name, spec, f"-{role}")

    def _resources(self, role: str) -> Manifest:
        asked = self.training.resources(role)
        resources = {}
        # The options count hundredths of a core or a GPU, and MiB. Kubernetes counts thousandths
        # of a core (m), and whole GPUs.
        if asked.cpu:
            resources["cpu"] = f"{asked.cpu * 10}m"
        if asked.memory:
            resources["memory"] = f"{asked.memory}Mi"
        if asked.gpu:
            resources["nvidia.com/gpu"] = str(asked.gpu // 100)
        return {"requests": resources, "limits": dict(resources)}

    def _container(self, name: str, shape: Shape, role: str) -> Manifest:
        # Kubernetes would expand $(NAME).
        variables = {key: text.replace("$", "$$") for key, text in self.training.variables.items()}
        variables["HOME"] = _FOLDER
        cpu = self.training.resources(role).cpu
        if cpu:
            # Whole cores, rounded up. TensorFlow would otherwise count those of the whole node.
            variables["TF_NUM_INTRAOP_THREADS"] = str(math.ceil(cpu / 100))
        secret = self.target.secret
        return {
            "name": CONTAINER,
            "image": self.target.image,
            "command": self.training.command(name, shape, role),
            "workingDir": _FOLDER,
            "env": [{"name": key, "value": value} for key, value in variables.items()],
            "envFrom": [{"secretRef": {"name": secret}}] if secret else [],
            "ports": [{"name": "tensorflow", "containerPort": PORT}],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "job", "mountPath": _FOLDER},
                {"name": "tmp", "mountPath": "/tmp"},
            ],
        }
