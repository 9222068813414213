"""The few calls that a job makes to the Kubernetes API, with their failures turned into messages.

A lower-case *job* is a script that was submitted to sqlrec. A *Job* is Kubernetes' object.
"""

import json
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sqlrec.launch.kubernetes.health import is_overdue
from sqlrec.launch.kubernetes.manifests import JOB_LABEL
from sqlrec.launch.kubernetes.target import KubernetesTarget, Manifest
from sqlrec_runtime.errors import Error, import_extra

# In a pod, this file names the pod's namespace.
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = (5, 30)  # To connect, and to be answered
_ENDING_SECONDS = 60.0  # How long to wait for deleted pods to end
# For each kind of object, its API group and the plural in its path
_KINDS = {
    "Event": ("api/v1", "events"),
    "Job": ("apis/batch/v1", "jobs"),
    "NetworkPolicy": ("apis/networking.k8s.io/v1", "networkpolicies"),
    "Pod": ("api/v1", "pods"),
    "Secret": ("api/v1", "secrets"),
    "Service": ("api/v1", "services"),
}
# The HTTP method for each verb of `_call`
_METHODS = {"create": "POST", "list": "GET", "read": "GET", "delete": "DELETE"}


class ApiError(Error):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no answer


class Api:
    def __init__(self, target: KubernetesTarget) -> None:
        """Connects by the kubeconfig. `self.target` gets the context and namespace that apply."""
        self._library = import_extra("kubernetes", "kubernetes", "Jobs on Kubernetes")
        configuration = self._library.client.Configuration()
        try:
            context, namespace = self._configure(configuration, target.context)
        except Exception as error:  # Of many kinds, and their text may quote a key.
            needed = f"the context {target.context}" if target.context else "a current context"
            raise Error(
                f"Found no usable Kubernetes configuration ({type(error).__name__}). "
                f"Set KUBECONFIG to a file with {needed}."
            ) from None
        configuration.retries = 0
        self._host = configuration.host
        # Plain JSON. The typed client is slow to load, and refuses a template's `cpu: 2`.
        self._client = self._library.dynamic.DynamicClient(
            self._library.client.ApiClient(configuration), discoverer=lambda *_: None
        )
        self.target = replace(target, context=context, namespace=target.namespace or namespace)

    def create(self, manifest: Manifest, dry_run: bool = False) -> None:
        # Unless it is strict, Kubernetes drops a misspelled field of a pod template.
        query = [("fieldValidation", "Strict")]
        if dry_run:
            query.append(("dryRun", "All"))
        self._call("create", manifest["kind"], body=manifest, query_params=query)

    def find(self, kind: str, label: str, value: str) -> list[Manifest]:
        """Lists the objects of a kind that have this value for a label."""
        return self._call("list", kind, label_selector=f"{label}={value}")["items"]

    def last_warning(self, name: str) -> str:
        """Returns Kubernetes' latest warning about an object, or '' if there is none or no access."""
        with suppress(ApiError):
            selector = f"involvedObject.name={name},type=Warning"
            for event in reversed(self._call("list", "Event", field_selector=selector)["items"]):
                return event.get("message", "")
        return ""

    def require_secret(self, name: str) -> None:
        try:
            self._call("read", "Secret", name=name)
        except ApiError as error:
            if error.status == 404:
                raise Error(
                    f"The namespace {self.target.namespace} has no Secret {name}. Create it with "
                    f"the store's variables: kubectl create secret generic {name} "
                    "--from-env-file FILE"
                ) from None
            if error.status != 403:  # An account may use a Secret that it may not read.
                raise

    def remove(self, job: str) -> None:
        """Deletes a job's objects.

        The network policy goes last, once the pods that it guards have ended or the wait is over.
        """
        self._delete("Job", job)
        deadline = time.monotonic() + _ENDING_SECONDS
        while self._delete("Pod", job) and time.monotonic() < deadline:
            time.sleep(0.3)
        self._delete("Service", job)
        self._delete("NetworkPolicy", job)

    def _delete(self, kind: str, job: str) -> bool:
        """Deletes the job's objects of that kind, and returns whether any is worth waiting for."""
        objects = [manifest["metadata"] for manifest in self.find(kind, JOB_LABEL, job)]
        for metadata in objects:
            if "deletionTimestamp" in metadata:
                continue
            try:
                self._call("delete", kind, name=metadata["name"], propagation_policy="Background")
            except ApiError as error:
                if error.status != 404:
                    raise
        return not all(map(is_overdue, objects))

    def _configure(self, configuration: object, context: str | None) -> tuple[str | None, str]:
        """Loads the kubeconfig, or in a pod its service account.

        Returns the context and namespace.
        """
        config = self._library.config
        files = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
        has_file = "KUBECONFIG" in os.environ or Path(files).exists()
        if not has_file and context is None and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
            return None, _OWN_NAMESPACE.read_text().strip()
        config.load_kube_config(files, context, configuration)
        contexts, current = config.list_kube_config_contexts(files)
        chosen = next((entry for entry in contexts if entry["name"] == context), current)
        return chosen["name"], chosen["context"].get("namespace", "default")

    def _call(self, verb: str, kind: str, name: str = "", **arguments: object) -> Manifest:
        from urllib3.exceptions import HTTPError

        group, noun = _KINDS[kind]
        client = self._library.client
        namespace = self.target.namespace
        path = f"/{group}/namespaces/{namespace}/{noun}/{name}".rstrip("/")
        arguments |= {"_request_timeout": _REQUEST_SECONDS, "serializer": lambda _, reply: reply}
        try:
            return self._client.request(_METHODS[verb], path, **arguments)
        except client.ApiException as error:
            status = error.status or 0
            cause = error.reason
            with suppress(ValueError, TypeError, KeyError):
                cause = json.loads(error.body)["message"]
        except (HTTPError, OSError) as error:
            status = 0
            cause = type(error).__name__
        if not status:
            raise ApiError(
                f"Cannot reach Kubernetes at {self._host} ({cause}). "
                "Check the network and KUBECONFIG."
            )
        malformed = " Check --pod-template." if self.target.pod_template else ""
        advice = {
            400: malformed,
            401: " Log in to the cluster again.",
            403: " Ask for the rights that docs/kubernetes.md lists.",
            404: " Check --namespace.",
            422: malformed,
        }.get(status, "")
        raise ApiError(
            f"Kubernetes would not {verb} a {kind} in {namespace}: {cause}.{advice}", status
        )
