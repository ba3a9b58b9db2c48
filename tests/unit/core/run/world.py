"""A made-up cluster for the state machine, in which anything may happen in any order, and time is only a number."""

import hashlib
from dataclasses import dataclass, field

from rankscope.analysis.run import analyze_run
from rankscope.api.status import Reason, Status
from rankscope.records.analysis import Baseline
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import (
    CollectorResult,
    Grant,
    PodReport,
    Problem,
    Process,
    Progress,
    State,
    Trainer,
    Upload,
)
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.decisions.plan import PlannedPod
from rankscope.run.decisions.readiness import Candidate
from rankscope.run.decisions.status import with_phase
from rankscope.run.states import actions, events, machine
from rankscope.run.states.events import Failed, Retry
from rankscope.run.states.model import Ended, Setting

STORAGE_CALLS = (actions.OpenStorage, actions.SignUploads, actions.StoreFiles, actions.ReadFile)
ANSWERS = {
    actions.OpenStorage: events.StorageOpened("s3://b/elsewhere/"),
    actions.FindPods: events.PodsFound([]),
    actions.SignUploads: events.UploadsSigned([]),
    actions.StoreFiles: events.FilesStored(),
    actions.ReadFile: events.FileRead(b""),
    actions.FlushStatus: events.StatusFlushed(),
    actions.FindDepartures: events.DeparturesFound(frozenset({"p0"})),
    actions.ReadReports: events.ReportsRead({}),
    actions.ListUploads: events.UploadsListed({}),
    actions.ReadBaseline: events.BaselineRead(Baseline("other")),
}


@dataclass
class Agent:
    id: AgentId
    connected: bool = True
    exists: bool = True
    stalled: bool = False  # it never finishes
    loses_its_file: bool = False  # the bucket says yes, and keeps nothing
    plan: object = None  # it remembers only the latest
    folder: str | None = None
    report: PodReport | None = None
    in_time: bool = False
    asked: list[str] = field(default_factory=list)  # the runs in which it disturbed its trainer
    delivered: set[str] = field(default_factory=set)


class World:
    def __init__(self, spec, pods, chance):
        kinds = list(AgentKind) if spec.collectors.pyspy else [AgentKind.SIDECAR]
        ids = [AgentId(f"p{number}", kind) for number in range(pods) for kind in kinds]
        self.agents = {
            one: Agent(one, stalled=chance.random() < 0.1, loses_its_file=chance.random() < 0.1) for one in ids
        }
        self.spec, self.chance, self.now, self.requested_at = spec, chance, 1e9, 1e9
        self.bucket, self.bucket_failure = {}, None
        self.stored = self.said = Status()
        self.visited, self.starts, self.unnoticed = set(), 0, []
        self.restart()

    # The controller.

    def restart(self):
        """It loses all but what the API server and the bucket hold."""
        self.said = self.stored
        self.start()

    def start(self):
        self.calls, self.held, self.folder, self.starts = [], {}, None, self.starts + 1
        setting = Setting("ml", "job", str(self.starts), 300, self.now)
        if self.said.has_ended:
            self.state = Ended()
        elif machine.can_resume(self.said):
            self.take(machine.resume(setting, self.said))
        else:
            self.take(machine.start(setting, self.spec, self.requested_at, self.now))

    def tell(self, event):
        self.take(machine.advance(self.state, event, self.now))

    def take(self, step):
        self.state, todo = step
        self.visited.add(type(self.state).__name__)
        for action in todo:
            match action:
                case actions.Hold():
                    self.held = action.pods
                case actions.SendPlan():
                    self.send(self.agents[action.agent], action.plan)
                case actions.SetStatus():
                    self.said = with_phase(
                        self.said, action.phase, action.reason, action.message, self.now, action.fields
                    )
                    self.check_status()
                case actions.ResetStatus():
                    self.said = Status()
                case actions.Warn():
                    pass
                case actions.Later():
                    self.calls.append((self.now + action.seconds, action.call))
                case _:
                    self.calls.append((self.now + getattr(action, "seconds", 0), action))
        if isinstance(self.state, Ended):
            self.calls, self.held = [], {}

    def finish_call(self, at):
        due, call = self.calls.pop(at)
        self.now = max(self.now, due) + 0.01
        if isinstance(call, STORAGE_CALLS) and self.bucket_failure:
            if isinstance(call, actions.StoreFiles) and self.chance.random() < 0.3:
                self.answer(call)  # it is stored, and the answer is lost
            return self.tell(Failed(Reason.STORAGE_FAILED, "The bucket is away.", self.bucket_failure))
        return self.tell(self.answer(call))

    def answer(self, call):
        files = self.bucket.setdefault(self.folder, {})
        match call:
            case actions.OpenStorage():
                self.folder = "s3://b/" + "".join(f"{part}/" for part in call.folder)
                return events.StorageOpened(self.folder, grants_in_advance=self.chance.choice([None, 2]))
            case actions.FindPods():
                there = [agent.id.pod_uid for agent in self.agents.values() if agent.exists and not agent.id.kind]
                return events.PodsFound(
                    [self.candidate(uid) for uid in there], len({one.pod_uid for one in self.agents})
                )
            case actions.SignUploads():
                return events.UploadsSigned([Grant(name) for _, name in call.files])
            case actions.StoreFiles():
                files |= {path: body for path, (body, _) in call.files.items()}
                return events.FilesStored()
            case actions.ReadFile():
                return events.FileRead(files[call.path])
            case actions.FlushStatus():
                self.stored = self.said
                return events.StatusFlushed()
            case actions.FindDepartures():
                return events.DeparturesFound(
                    frozenset(uid for uid in call.pod_uids if not self.agents[AgentId(uid)].exists)
                )
            case actions.ReadReports():
                found = {one: files[one] for one in call.agents if one in files}
                return events.ReportsRead({} if self.bucket_failure else found)
            case actions.ListUploads():
                return events.UploadsListed({path: len(body) for path, body in files.items() if isinstance(path, str)})
            case actions.ReadBaseline():
                return events.BaselineRead(Baseline(call.name, problem="it is gone."))
            case actions.Analyze():
                return events.Analyzed(
                    analyze_run(call.manifest, call.digests, call.data, []),
                    call.meanwhile and self.answer(call.meanwhile),
                )
            case actions.Observe():
                return events.Observed({})
            case actions.FindConnected():
                return events.AgentsConnected([one for one in self.held if self.agents[one].connected])
            case actions.TryStorage():
                return events.StorageTried("The bucket is away." if self.bucket_failure else None)
            case actions.Sleep():
                return events.Tick()

    def candidate(self, uid):
        def state(agent):
            running = agent and agent.plan and not agent.report and agent.plan.run
            return State([Process("c", 1)], 60, running=running or None) if agent and agent.connected else None

        sidecar, ephemeral = (state(self.agents.get(AgentId(uid, kind))) for kind in AgentKind)
        return Candidate(PlannedPod(uid, uid, "node", place=int(uid[1:])), sidecar, age_seconds=60, ephemeral=ephemeral)

    # The agents.

    def send(self, agent, plan):
        if plan.collectors:
            record = self.stored.run
            assert record and record.id == plan.run, "an agent heard of a run that a restart would forget"
            assert hashlib.sha256(self.bucket[self.stored.url]["plan.json"]).hexdigest() == record.plan_sha256
        assert agent.id in self.held
        if not agent.connected or self.chance.random() < 0.05:
            return self.disconnect(agent)  # the plan is lost with the connection
        if agent.plan and agent.plan.run == plan.run:
            assert plan.start == agent.plan.start
            return None
        if agent.plan is None or agent.report:
            agent.plan, agent.report, agent.folder, agent.in_time = plan, None, self.folder, self.now <= plan.start
            # py-spy still starts inside the window, where Kineto drops a request that is late.
            agent.in_time |= agent.id.kind is AgentKind.EPHEMERAL and self.now < plan.start + plan.seconds
            agent.asked += [plan.run] if agent.in_time and plan.collectors else []
        return None

    def disconnect(self, agent):
        agent.connected = False
        if agent.id in self.held:
            self.unnoticed.append(agent)

    def work(self, agent):
        """It finishes its run if the window is over, and says where it stands."""
        plan = agent.plan
        if not (plan and agent.exists) or agent.stalled or self.now < plan.start + (0 if plan.steps else plan.seconds):
            return
        if agent.report is None:
            agent.report = self.deliver(agent, self.bucket.setdefault(agent.folder, {}))
        if agent.connected and agent.id in self.held:
            self.tell(events.AgentsSpoke([(agent.id, agent.report)]))

    def deliver(self, agent, files):
        plan, name = agent.plan, f"{agent.id.folder}trace"
        uploads, results = [], []
        for collector in plan.collectors:
            if not agent.in_time or self.bucket_failure:
                outcome = Outcome.UPLOAD_FAILED if agent.in_time else Outcome.MISSED_WINDOW
                results.append(CollectorResult(collector, [Problem(outcome)]))
                continue
            if not agent.loses_its_file:
                files[f"pods/{agent.id.pod_uid}/{name}"] = b"trace"
            agent.delivered.add(agent.folder)
            uploads.append(Upload(name, collector, 5, "0" * 64, "c", 1))
            results.append(CollectorResult(collector, trainers=[Trainer("c", 1)]))
        report = PodReport(plan.run, results, uploads, closed=self.now)
        if not self.bucket_failure:
            files[agent.id] = report
        return report

    def pass_on_disconnections(self):
        while self.unnoticed:
            if not (agent := self.unnoticed.pop()).connected:
                self.tell(events.AgentDisconnected(agent.id))

    # What must always hold.

    def check_status(self):
        status, files = self.said, self.bucket.get(self.said.url, {})
        for result in status.results or ():
            agents = [agent for agent in self.agents.values() if agent.id.pod_uid == result.pod]
            # Until the end the status has the agents' word. At the end it has the bucket's.
            there = [
                f"pods/{result.pod}/{agent.id.folder}trace" in files
                if status.has_ended
                else status.url in agent.delivered
                for agent in agents
            ]
            assert result.outcome is not Outcome.CAPTURED or all(there)
            assert not result.ranks or any(there)
        if status.phase == "Succeeded" and not self.spec.check_only:
            assert {result.outcome for result in status.results} == {Outcome.CAPTURED} and "manifest.json" in files
            assert status.pods.captured == len({one.pod_uid for one in self.agents})
        assert not status.report or "report.html" in files

    # What can happen.

    def anything(self):
        chance, agent = self.chance, self.chance.choice(list(self.agents.values()))
        weights = {"call": 40, "work": 12, "write": 6, "time": 4, "stray": 6, "connect": 6, "progress": 2}
        weights |= {"restart": 3, "disconnect": 2, "bucket": 2, "delete": 0.3, "another run": 1}
        match chance.choices(list(weights), list(weights.values()))[0]:
            case "call" if self.calls:
                self.finish_call(chance.randrange(len(self.calls)))
            case "work":
                self.work(agent)
            case "write":
                self.stored = self.said
            case "time":
                self.now += chance.choice([0.1, 1, 5, 30])
            case "stray":
                pending = type(getattr(self.state, "pending", None))
                others = [answer for kind, answer in ANSWERS.items() if kind is not pending]
                self.tell(chance.choice([*others, events.AgentsSpoke([(agent.id, PodReport("another run", []))])]))
            case "connect" if agent.exists:
                agent.connected = True
                if agent.id in self.held:
                    self.tell(events.AgentsConnected([agent.id]))
            case "progress" if agent.plan and agent.connected and agent.id in self.held:
                self.tell(events.AgentsSpoke([(agent.id, chance.choice([Progress(agent.plan.run), None]))]))
            case "restart":
                self.restart()
            case "disconnect":
                self.disconnect(agent)
            case "bucket":
                self.bucket_failure = (
                    None if self.bucket_failure else chance.choice([*[Retry.UNTIL_TIMEOUT] * 4, Retry.NEVER])
                )
            case "delete":
                for one in self.agents.values():
                    if one.id.pod_uid == agent.id.pod_uid:
                        one.exists = False
                        self.disconnect(one)
            case "another run" if agent.report and agent.id not in self.held and agent.id in self.bucket[agent.folder]:
                agent.plan = agent.report = None  # and so it forgets this one
        self.go_on()

    def go_on(self):
        self.pass_on_disconnections()
        if isinstance(self.state, Ended) and self.state.start_again:
            self.stored = self.said
            self.start()

    def settle(self, seconds):
        """From now on nothing more breaks, and nothing that is broken is repaired."""
        deadline = self.now + seconds
        while not isinstance(self.state, Ended):
            assert self.calls, f"{type(self.state).__name__} waits for nothing"
            assert self.now < deadline, f"it is still in {type(self.state).__name__}"
            self.finish_call(min(range(len(self.calls)), key=lambda at: self.calls[at][0]))
            self.now += self.chance.random() * (5 if len(self.calls) == 1 and self.calls[0][0] > self.now else 0)
            for agent in self.agents.values():
                self.work(agent)
            self.go_on()
