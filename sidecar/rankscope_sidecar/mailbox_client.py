"""The agent's channel under `rankscope run`: a mailbox in the shared folder."""

import asyncio
import logging
import time
from pathlib import Path

from rankscope.records import protocol
from rankscope.records.protocol import Envelope
from rankscope.storage.mailbox import HEARTBEAT_SECONDS, Mailbox
from rankscope_sidecar.channel import Channel, Handler

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_MEASURE_EVERY_SECONDS = 30.0


class MailboxClient(Channel):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._mailbox: Mailbox | None = None

    async def run(self, handle: Handler) -> None:
        """The launcher removes the mailbox when the run has ended. From then on the shared folder is left in peace."""
        while self._folder.is_dir():
            try:
                await self._converse(handle)
            except OSError as error:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                if self._folder.is_dir():
                    log.warning("Could not use the mailbox %s: %s", self._folder, error)
        self._mailbox = None

    async def _converse(self, handle: Handler) -> None:
        self._mailbox = Mailbox.of_agent(self._folder)
        await self.greet()
        beaten = measured = -float("inf")
        while True:
            if (now := time.monotonic()) - beaten > HEARTBEAT_SECONDS:
                beaten = now
                self._mailbox.send(b"")
            for line in self._mailbox.receive():
                if now - measured > _MEASURE_EVERY_SECONDS:  # only now is a controller known to listen
                    measured = now
                    await self._measure_the_clock()
                await self._receive(line, handle)
            await asyncio.sleep(_POLL_SECONDS)

    async def send(self, message: Envelope) -> bool:
        try:
            if self._mailbox:
                self._mailbox.send(protocol.encode(message))
        except OSError:
            return False
        return self._mailbox is not None
