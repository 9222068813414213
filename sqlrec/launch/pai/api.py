"""The few calls that a job makes to PAI-DLC, Alibaba Cloud's training service, through its SDK.

Calls that fail for a passing reason are retried, and other failures are turned into messages.
"""

import itertools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sqlrec.launch.pai.keys import KEY_VARIABLES, Keys
from sqlrec.launch.pai.request import Body
from sqlrec.launch.pai.target import PaiTarget
from sqlrec_runtime.errors import Error, require_extra

PAUSES = (1.0, 2.0, 4.0, 8.0)  # The seconds between the attempts at one call
_CONNECT_MILLISECONDS = 5_000
_READ_MILLISECONDS = 30_000
_PAGE_SIZE = 100  # The jobs in one page of ListJobs
_LOG_LINES = 2000  # How many lines of a pod's log are asked for, which is GetPodLogs' default
_DAY = 24 * 3600  # In seconds
# How the error codes for wrong or expired access keys begin
_BAD_KEYS = ("InvalidAccessKeyId", "InvalidSecurityToken", "SignatureDoesNotMatch")


class ApiError(Error):
    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no answer
        self.may_have_acted = status == 0 or status >= 500  # The call may have taken effect.
        self.may_pass = self.may_have_acted or _is_throttled(status, code)  # A retry may work.
        # The gateway answers an unknown key with 404 too.
        is_missing = status == 404 or code.endswith("NotFound")
        self.is_not_found = is_missing and not code.startswith(_BAD_KEYS)


class Api:
    def __init__(self, target: PaiTarget) -> None:
        require_extra("alibabacloud_pai_dlc20201203", "pai", "Jobs on PAI")
        from alibabacloud_pai_dlc20201203 import client, models
        from alibabacloud_tea_openapi.models import Config

        # With DEBUG=sdk, these would write each request's token into the job's folder.
        for logger in ("darabonba-core", "alibabacloud-tea"):
            logging.getLogger(logger).disabled = True
        self._target = target
        self._models = models
        self._keys = Keys()
        protocol, _, host = target.endpoint.partition("://")
        config = Config(
            credential=self._keys.credentials,
            region_id=target.region,
            protocol=protocol,
            endpoint=host,
            connect_timeout=_CONNECT_MILLISECONDS,
            read_timeout=_READ_MILLISECONDS,
        )
        self._client = client.Client(config)

    def create_job(self, body: Body) -> str:
        """Creates a job, and returns its id.

        The call takes no idempotency token. So before a retry, the job is looked for by its name.
        """
        request = self._models.CreateJobRequest().from_map(body)
        call = partial(self._client.create_job, request)
        pauses = list(PAUSES)
        while True:
            try:
                return self._call_once("CreateJob", call)["JobId"]
            except ApiError as error:
                if not (error.may_pass and pauses):
                    raise
                time.sleep(pauses.pop(0))
                if error.may_have_acted:
                    created = self.find_jobs(body["DisplayName"])
                    if created:
                        return created[0]["JobId"]

    def find_jobs(self, prefix: str) -> list[Body]:
        """Returns the workspace's jobs whose names start with `prefix`."""
        # Without a time, PAI lists only the last week's. The margin allows for a wrong clock.
        since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._target.submitted - _DAY))
        jobs: list[Body] = []
        for number in itertools.count(1):
            request = self._models.ListJobsRequest(
                workspace_id=self._target.workspace,
                display_name=prefix,
                start_time=since,
                page_number=number,
                page_size=_PAGE_SIZE,
            )
            page = self._call("ListJobs", partial(self._client.list_jobs, request))
            jobs += page.get("Jobs", [])
            if not page.get("Jobs") or len(jobs) >= page.get("TotalCount", 0):
                break
        # PAI matches any part of a name.
        return [job for job in jobs if job["DisplayName"].startswith(prefix)]

    def get_job(self, job_id: str) -> Body | None:
        """Returns the job, or None if it has been deleted."""
        request = self._models.GetJobRequest()
        try:
            return self._call("GetJob", partial(self._client.get_job, job_id, request))
        except ApiError as error:
            if not error.is_not_found:
                raise
        return None

    def stop_job(self, job_id: str) -> None:
        self._call("StopJob", partial(self._client.stop_job, job_id))

    def delete_job(self, job_id: str) -> None:
        self._call("DeleteJob", partial(self._client.delete_job, job_id))

    def pod_log(self, job_id: str, pod_id: str) -> list[str]:
        """Returns the lines of a pod's log, or none if PAI does not give them."""
        request = self._models.GetPodLogsRequest(max_lines=_LOG_LINES)
        with suppress(Error):
            call = partial(self._client.get_pod_logs, job_id, pod_id, request)
            return self._call("GetPodLogs", call).get("Logs", [])
        return []

    def last_event(self, job_id: str, pod_id: str | None) -> str:
        """Returns PAI's latest message about a pod, or else about its job, or else ''."""
        events = []
        with suppress(Error):
            if pod_id is not None:
                request = self._models.GetPodEventsRequest()
                call = partial(self._client.get_pod_events, job_id, pod_id, request)
                events = self._call("GetPodEvents", call).get("Events", [])
            if not events:
                request = self._models.GetJobEventsRequest()
                call = partial(self._client.get_job_events, job_id, request)
                events = self._call("GetJobEvents", call).get("Events", [])
        return events[-1] if events else ""

    def _call(self, action: str, call: Callable[[], Any]) -> Body:
        for pause in PAUSES:
            try:
                return self._call_once(action, call)
            except ApiError as error:
                if not error.may_pass:
                    raise
            time.sleep(pause)
        return self._call_once(action, call)

    def _call_once(self, action: str, call: Callable[[], Any]) -> Body:
        try:
            secrets = self._keys.current_secrets()
        except Error as error:  # The service that renews a role's keys may be back in a moment.
            raise ApiError(str(error)) from None
        try:
            return call().body.to_map()
        except Exception as error:  # The SDK's classes of errors differ between its releases.
            reply = getattr(error, "data", None)
        if not (isinstance(reply, dict) and "statusCode" in reply):
            raise ApiError(
                f"Cannot reach PAI at {self._target.endpoint}. "
                "Check the network, --region and SQLREC_PAI_ENDPOINT."
            )
        raise _refusal(action, reply, secrets)


def _is_throttled(status: int, code: str) -> bool:
    return status == 429 or code.startswith("Throttling")


def _refusal(action: str, reply: Body, secrets: list[str]) -> ApiError:
    """Returns the error for a reply that refuses a call, with `secrets` masked in its message."""
    status = reply["statusCode"]
    code = str(reply.get("Code", status))
    if code.startswith(_BAD_KEYS):  # The gateway's message may quote the request, with its token.
        text = f"The keys for PAI are wrong or have expired ({code}). Check {KEY_VARIABLES}."
        return ApiError(text, status, code)
    message = str(reply.get("Message", "no reason is given")).rstrip(". ")
    for secret in secrets:
        message = message.replace(secret, "***")
    if status >= 500 or _is_throttled(status, code):
        advice = "Try again later."
    elif status in (401, 403):
        advice = "Check --workspace, and ask for the rights that docs/pai.md lists."
    else:
        advice = "Check the flags of --on pai. --dry-run prints the request."
    return ApiError(f"PAI refused {action} ({code}): {message}. {advice}", status, code)
