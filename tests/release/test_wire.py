"""What is sent or stored keeps its tags and keys, and gains only optional ones. Its Python names are free to change."""

from pathlib import Path

import pytest
from msgspec import Struct, field

from rankscope.analysis.collected import Stored as StoredEvidence
from rankscope.devices.readings import Survey
from rankscope.records.analysis import Analysis
from rankscope.records.hang_state import RankState
from rankscope.records.probe_evidence import PodEvidence, StepFigures
from rankscope.records.protocol import FromController, FromSidecar
from rankscope.records.summary import Digest, Summary
from rankscope.records.traffic import Traffic
from rankscope.run.decisions.plan import RunPlan
from rankscope.stacks.model import PodStacks
from rankscope.storage.manifest import Manifest
from rankscope.watch.files import Stored as StoredIncident
from tests.release import wire
from tests.release.source import python_of, released

# wire_roots.json says where the release defines each of them.
ROOTS = {
    "from the sidecar": FromSidecar,
    "from the controller": FromController,
    "a rank's digest": Digest,
    "a rank's step figures": StepFigures,
    "a rank's state in a hang": RankState,
    "a pod's stacks": PodStacks,
    "a pod's traffic": Traffic,
    "manifest.json": Manifest,
    "analysis.json": Analysis,
    "plan.json": RunPlan,
    "evidence.json": StoredEvidence,
    "gpu-metrics.json": Survey,
    "summaries.json": Summary,
    "probe.json": PodEvidence,
    "incident.json": StoredIncident,
}


@pytest.fixture(scope="module")
def released_shapes():
    shapes = python_of(released(), wire.__file__, stdin=Path(__file__).with_name("wire_roots.json").read_text())
    assert shapes.keys() == ROOTS.keys() and shapes["from the sidecar"]["<type=Report>.run"] is True
    return shapes


@pytest.mark.parametrize("name", ROOTS)
def test_the_shape_of_the_release_is_kept(name, released_shapes):
    assert wire.breaks(released_shapes[name], wire.shape(ROOTS[name])) == []


def test_a_change_on_the_wire_is_noticed_and_a_change_in_python_is_not():
    class Row(Struct, array_like=True):
        name: str
        count: int

    class Before(Struct, tag="Report"):
        rows: list[Row]

    class Renamed(Struct, tag="Report"):
        lines: list[Row] = field(name="rows")
        added: Row | None = None

    class Swapped(Struct, array_like=True):
        count: int
        name: str

    class Broken(Struct, tag="Report"):
        rows: list[Swapped]
        added: int

    class Retagged(Before, tag="PodReport"):
        pass

    def breaks(kind):
        return [path.removeprefix("<type=Report>") for path in wire.breaks(wire.shape(Before), wire.shape(kind))]

    assert breaks(Renamed) == []
    assert breaks(Broken) == [".added", ".rows[].0:text", ".rows[].1:number"]
    assert ".rows" in breaks(Retagged)
