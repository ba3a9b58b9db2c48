"""Post an Event about one of our resources."""

import logging
import time
from datetime import UTC, datetime

from rankscope import names
from rankscope.messages.wording import clip
from rankscope_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)


async def post_event(kube: Kube, about: dict[str, str], kind: str, reason: str, message: str, once: str = "") -> None:
    """`about` has the resource's kind, namespace, name and uid. An Event that is refused is only logged.

    The API server refuses a second Event with the same `once`.
    """
    namespace, name, now = about["namespace"], about["name"], datetime.now(UTC).isoformat(timespec="seconds")
    event = {
        "metadata": {"name": f"{name[:160].rstrip('.-')}.{once or format(time.time_ns(), 'x')}"},
        "involvedObject": {"apiVersion": names.API_VERSION, **about},
        "type": kind,
        "reason": reason,
        "message": clip(message, 1000),
        "source": {"component": "rankscope"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    log.info("%s/%s: %s: %s", namespace, name, reason, event["message"])
    try:
        await kube.raw("POST", f"/api/v1/namespaces/{namespace}/events", event)
    except ApiError as error:
        log.warning("Could not post an Event for %s/%s: %s", namespace, name, error)
