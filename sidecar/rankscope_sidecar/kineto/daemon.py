"""The thread that answers polls. It does nothing else, since an answer is due within milliseconds."""

import logging
import select
import threading
import time

from rankscope import names
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope_sidecar.kineto.endpoint import Endpoint

log = logging.getLogger(__name__)

_TEND_SECONDS = 2.0


class KinetoDaemon:
    def __init__(self, folders: dict[str, str]) -> None:
        self.endpoints = {container: Endpoint(container, folder) for container, folder in folders.items()}
        self._lock = threading.Lock()
        self._stopped = False

    def start(self) -> None:
        self._tend()
        threading.Thread(target=self._serve, name="kineto", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for endpoint in self.endpoints.values():
                endpoint.close()

    def _tend(self) -> None:
        with self._lock:
            for endpoint in () if self._stopped else self.endpoints.values():
                endpoint.tend(time.time())

    def _serve(self) -> None:
        while not self._stopped:
            try:
                self._answer_until(time.monotonic() + _TEND_SECONDS)
                self._tend()
            except Exception:
                if not self._stopped:
                    log.exception("Could not answer a poll")
                    time.sleep(0.1)

    def _answer_until(self, deadline: float) -> None:
        listening = {endpoint.socket: endpoint for endpoint in self.endpoints.values() if endpoint.socket}
        while (left := deadline - time.monotonic()) > 0:
            for ready in select.select(list(listening), [], [], left)[0]:
                try:
                    listening[ready].answer_one()
                except OSError as error:
                    log.debug("The process that polled has gone: %s", error)

    def problem(self) -> Problem | None:
        if not self.endpoints:
            detail = f"It is set up for nsys or ascend and not for torch, or has {names.KINETO_ANNOTATION}: disabled."
            return Problem(Outcome.NOT_PREPARED, detail)
        for container, endpoint in self.endpoints.items():
            if endpoint.replaced:
                return Problem(
                    Outcome.CONFLICT,
                    f"Another Dynolog (Ray starts one) has replaced the socket in container {container}, "
                    "so the trainers ask it and not Rankscope.",
                )
        return None
