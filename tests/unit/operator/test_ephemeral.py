import pytest

from rankscope_operator.agents.ephemeral import container_for
from tests.unit.operator.builders import pod, settings


@pytest.mark.parametrize(("context", "profile"), [({}, None), ({"privileged": True}, {"type": "Unconfined"})])
def test_py_spy_leaves_apparmor_only_for_a_privileged_trainer(context, profile):
    container = container_for(pod("a", securityContext=context), "trainer", settings(), {})
    assert container["securityContext"].get("appArmorProfile") == profile
