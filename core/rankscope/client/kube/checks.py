"""Asks the controller to try the bucket and the pods, by a ProfileSession with checkOnly, which is then deleted."""

import time
from contextlib import suppress

from rankscope import names
from rankscope.api.target import Selector, Target
from rankscope.client.kube.connection import Connection
from rankscope.client.kube.resource import session_manifest
from rankscope.client.kube.sessions import TAKE_UP_SECONDS, Session, create_session, delete_session, follow
from rankscope.cluster import Json
from rankscope.errors import UserError

_NO_PODS = Target(selector=Selector(match_labels={f"{names.GROUP}/doctor": "no-pod"}))
_ANSWER_SECONDS = 120


def ask_for_a_check(cluster: Connection, target: Target | None = None, fields: Json | None = None) -> Session:
    """Returns it unfinished if the controller does not answer in time."""
    spec = {"target": {"timeout": "5s"}, "checkOnly": True} | (fields or {})
    manifest = session_manifest(target or _NO_PODS, spec) | {"metadata": {"generateName": "doctor-"}}
    session, began = create_session(cluster, manifest), time.monotonic()
    try:
        for session in follow(cluster, session, lambda _: None):  # noqa: B020
            if time.monotonic() - began > (_ANSWER_SECONDS if session.is_taken_up else TAKE_UP_SECONDS):
                break
        return session
    finally:
        with suppress(UserError):
            delete_session(cluster, session.name)
