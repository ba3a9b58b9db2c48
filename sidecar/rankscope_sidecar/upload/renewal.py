"""Keep a usable grant for each of the plan's files, so that they can be delivered whenever the controller is away."""

import asyncio
import random
import time
from contextlib import suppress

from rankscope.records.protocol import Plan, Sign
from rankscope_sidecar.channel import ControllerAway
from rankscope_sidecar.upload.transfer import Transfer

# A signed URL dies with the keys that signed it, and boto3 uses temporary ones until they have 10 minutes left.
RENEW_SECONDS = 240.0
_RETRY_SECONDS = 10.0


async def keep_grants(transfer: Transfer, plan: Plan, start: float) -> None:
    """Until it is cancelled. `start` is the window's, by this node's clock."""
    wanted = set(plan.unsigned)
    await asyncio.sleep(start - plan.warmup - time.time())  # until then the controller is arming the other pods
    while True:
        for name in sorted(wanted):
            if await _sign(transfer, name):
                wanted.remove(name)
        await asyncio.sleep((_RETRY_SECONDS if wanted else RENEW_SECONDS) * random.uniform(0.5, 1))
        wanted = wanted or set(filter(transfer.may_expire, transfer.grants))


async def _sign(transfer: Transfer, name: str) -> bool:
    """False if it is worth asking again."""
    if not transfer.may_expire(name):
        return True
    with suppress(ControllerAway):
        answer = await transfer.ask(Sign(0, transfer.run, name))
        if answer.grant and transfer.may_expire(name):
            transfer.grants[name] = answer.grant
        return bool(answer.grant or answer.final)
    return False
