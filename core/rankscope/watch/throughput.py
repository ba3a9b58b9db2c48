"""What a watched job trains on in a second. No I/O."""

from rankscope.api.status import Throughput
from rankscope.records.work import READERS, REPLICAS, SAMPLES, THROUGHPUT, TOKENS, shares
from rankscope.watch.job import WatchedJob


def throughput_of(job: WatchedJob, now: float) -> Throughput | None:
    gauges = (pod.pulse.gauges for pod in job.training(now) if pod.pulse and job.is_a_peer_of_the_lead(pod))
    pods = [{sample.of: sample.value for sample in own.get(THROUGHPUT, ())} for own in gauges]
    if (readers := sum(pod.get(READERS, 0) for pod in pods)) <= 0:
        return None
    times = shares(readers, max(pod.get(REPLICAS, 0) for pod in pods)) / readers
    samples, tokens = (sum(pod.get(name, 0) * pod.get(READERS, 0) for pod in pods) for name in (SAMPLES, TOKENS))
    return Throughput.of(times * samples, times * tokens)
