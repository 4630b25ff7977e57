"""Keep your own calls within Sluice's limits: ask for a permit, call, hand it back."""

import json
import logging
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

Json = dict[str, Any]
# Takes {"permit": {...}} or {"hand_back": {...}}, and returns Sluice's answer.
Invoke = Callable[[Json], Json]


class Reply(Protocol):
    @property
    def status(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...


R = TypeVar("R", bound=Reply)


def over_http(url: str, token: str = "") -> Invoke:
    """Reaches `sluice serve`."""

    def invoke(operation: Json) -> Json:
        if "permit" in operation:
            method, path, body = "POST", "/v1/permits", operation["permit"]
        else:
            body = dict(operation["hand_back"])
            method, path = "DELETE", "/v1/permits/" + body.pop("id")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(url.rstrip("/") + path, json.dumps(body).encode(), headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=30) as answer:
                return dict(json.load(answer))
        except urllib.error.HTTPError as refusal:
            if refusal.code != 429:
                raise RuntimeError(f"Sluice: {refusal.read().decode()}") from None
            return dict(json.load(refusal))

    return invoke


def over_lambda(invoke_function: Callable[..., Any], function_name: str) -> Invoke:
    """Reaches a stack's producer. Pass boto3.client("lambda").invoke."""

    def invoke(operation: Json) -> Json:
        out = invoke_function(FunctionName=function_name, Payload=json.dumps(operation).encode())
        answer = dict(json.load(out["Payload"]))
        if out.get("FunctionError"):
            raise RuntimeError(f"Sluice: {answer.get('errorMessage')}")
        return answer

    return invoke


def with_permit(invoke: Invoke, ask: Json, call: Callable[[], R], patience: float = 60) -> R:
    """Makes the call under a permit, and again whenever the provider throttles it.

    `call` must make one request, and return the reply whatever its status.
    Raises TimeoutError if no permit can be had within `patience` seconds.
    """
    deadline = time.monotonic() + patience
    while True:
        permit = invoke({"permit": {**ask, "wait_s": max(0, min(5, deadline - time.monotonic()))}})
        if permit.get("status") == 429:
            if time.monotonic() + permit["wait_s"] > deadline:
                raise TimeoutError(permit["detail"])
            time.sleep(permit["wait_s"])
            continue
        try:
            reply = call()
        except Exception:
            _hand_back(invoke, {"id": permit["id"], "no_reply": True})
            raise
        report = {"id": permit["id"], "status": reply.status, "headers": dict(reply.headers)}
        if _hand_back(invoke, report) != "throttled":
            return reply


def _hand_back(invoke: Invoke, report: Json) -> str:
    try:
        return str(invoke({"hand_back": report}).get("outcome", ""))
    except Exception:  # the call is made, and the permit expires by itself
        logging.getLogger(__name__).exception("could not hand back a permit")
        return ""
