"""What the finished ProfileSessions of each namespace have found, whoever created them. No I/O."""

from collections import defaultdict

from rankscope.cluster import Json
from rankscope.watch.loss import Reading, reading_of
from rankscope_operator.generations import readable_status


class Readings:
    def __init__(self) -> None:
        self.by_pod = defaultdict[str, dict[str, Reading]](dict)  # by namespace; each pod's widest, and then its latest
        self._by_session: dict[tuple[str, str], Reading] = {}

    def observe(self, session: Json, deleted: bool) -> None:
        namespace, name = session["metadata"]["namespace"], session["metadata"]["name"]
        by_pod = self.by_pod[namespace]
        if earlier := self._by_session.pop((namespace, name), None):
            for pod in earlier.pods:
                if by_pod.get(pod) is earlier:
                    del by_pod[pod]
        status = None if deleted else readable_status(session)
        if reading := status and reading_of(name, status):
            self._by_session[namespace, name] = reading
            for pod in reading.pods:
                by_pod[pod] = max(
                    by_pod.get(pod, reading), reading, key=lambda reading: (reading.matched, reading.loss.time)
                )
