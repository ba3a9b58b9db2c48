"""Finish a run as the controller does, into a folder."""

import gzip
import hashlib
import io

import msgspec

from rankscope.analysis.run import analyze_run
from rankscope.api.spec import Spec
from rankscope.records.protocol import CollectorResult, PodReport, Trainer, Upload
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope.run.states import actions, events, finalizing, machine
from rankscope.run.states.model import ArmedRun, Ended, Setting
from rankscope.storage.folder import FolderStore
from rankscope.trace.digest import digest
from rankscope.trace.summarise import summarise


def finished_run(
    folder,
    traces,
    data=None,
    contributions=(),
    baseline=None,
    lost=None,
    collector="torch",
    world_size=None,
    roles=None,
    analyze=analyze_run,
):
    """`traces` has each pod's (rank, trace) pairs, and `data` what it sends for other collectors."""
    store, data, lost = FolderStore(folder), data or {}, lost or {}
    asked = {name: {} for name in [collector, *(name for sent in data.values() for name in sent)]}
    spec = Spec.model_validate(
        {"target": {"workload": {"kind": "Job", "name": "job"}}, "collectors": asked}
        | ({"baseline": {"name": baseline.name}} if baseline else {})
    )
    pods = [
        PlannedPod(name, name, f"node-of-{name}", place=place, agent_ids=(name,), role=(roles or {}).get(name, ""))
        for place, name in enumerate([*traces, *lost])
    ]
    endings = {AgentId(name): problem for name, problem in lost.items()}
    for name, found in traces.items():
        uploads = []
        for at, (rank, trace) in enumerate(found):
            store.put(f"pods/{name}/t{at}.json.gz", body := gzip.compress(trace), "")
            short = msgspec.json.encode(digest(summarise(io.BytesIO(trace)))).decode()
            uploads.append(
                Upload(
                    f"t{at}.json.gz", collector, len(body), hashlib.sha256(body).hexdigest(), "c", rank, digest=short
                )
            )
        store.put(f"pods/{name}/other.txt", b"", "")
        uploads.append(Upload("other.txt", "other", 0, hashlib.sha256().hexdigest()))
        trainers = [Trainer("c", rank, False, rank, "trace", world_size) for rank in dict(found)]
        results = [CollectorResult(collector, trainers=trainers)]
        results += [CollectorResult(key, data=text) for key, text in data.get(name, {}).items()]
        endings[AgentId(name)] = PodReport("run", results, uploads)

    run = ArmedRun(spec, RunPlan("run", spec.as_json(), 100, pods), store.location.url, None)
    state, _ = finalizing.enter(Setting("ml", "job", "n", 300, 0), run, endings, {}, 110)
    while not isinstance(state, Ended):
        match call := state.pending:
            case actions.ListUploads():
                event = events.UploadsListed(store.sizes(""))
            case actions.ReadBaseline():
                event = events.BaselineRead(baseline)
            case actions.Analyze():
                made = analyze(call.manifest, call.digests, call.data, contributions, lambda path: None)
                event = events.Analyzed(made)
            case actions.StoreFiles():
                for path, file in call.files.items():
                    store.put(path, *file)
                event = events.FilesStored()
        state, _ = machine.advance(state, event, 110)
    return made.analysis
