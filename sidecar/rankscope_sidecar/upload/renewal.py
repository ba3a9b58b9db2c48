"""Keep a usable grant for each of the plan's files, so that they can be delivered whenever the controller is away."""

import asyncio
import random
import time
from contextlib import suppress

from rankscope.records.protocol import MAX_SIGNED_ALSO, Plan, Sign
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
            if name in wanted:
                wanted -= await _sign(transfer, name, (wanted & transfer.grants.keys()) - {name})
        await asyncio.sleep((_RETRY_SECONDS if wanted else RENEW_SECONDS) * random.uniform(0.5, 1))
        wanted = wanted or set(filter(transfer.may_expire, transfer.grants))


async def _sign(transfer: Transfer, name: str, also: set[str]) -> set[str]:
    """Returns the names that need no more asking. A request for each would keep a large run's controller busy."""
    if not transfer.may_expire(name):
        return {name}
    with suppress(ControllerAway):
        more = sorted(filter(transfer.may_expire, also))[:MAX_SIGNED_ALSO]
        answer = await transfer.ask(Sign(0, transfer.run, name, more))
        grants = answer.also | ({name: answer.grant} if answer.grant else {})
        transfer.grants |= {signed: grant for signed, grant in grants.items() if transfer.may_expire(signed)}
        return {*grants, name} if answer.final else set(grants)
    return set()
