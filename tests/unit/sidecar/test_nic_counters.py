"""The InfiniBand tree follows Linux's Documentation/ABI/stable/sysfs-class-infiniband."""

import asyncio
import json
import time

from rankscope.records.protocol import Plan
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.gpu_metrics import collector, nic_counters


def test_counters_over_a_window_that_the_pod_s_end_cuts_short(tmp_path, monkeypatch):
    monkeypatch.setattr(nic_counters, "NETWORK", tmp_path / "dev")
    monkeypatch.setattr(nic_counters, "INFINIBAND", tmp_path)
    (port := tmp_path / "mlx5_0/ports/1/counters").mkdir(parents=True)
    stored, terminating = {}, asyncio.Event()

    def write(sent, errors):
        figures = f"7 0 0 0 0 0 0 0 {sent} 0 0 0 0 0 0 0"
        (tmp_path / "dev").write_text(f"head\nhead\n    lo: {figures}\n  eth0:{figures}\nbad: 1\n")
        for name, value in {"port_xmit_data": sent, "symbol_error": errors, "link_downed": "N/A (no PMA)"}.items():
            (port / name).write_text(f"{value}\n")

    def after_the_first_reading():
        write(1100, errors=0)
        terminating.set()

    class Bucket:
        async def send(self, name, source):
            stored[name] = b"".join(source()).decode()
            return 1, "0" * 64

    write(100, errors=5)
    plan = Plan("run", time.time(), 600, 0, {"gpuMetrics": {}})
    capture = Capture(
        "gpuMetrics", plan, plan.start, None, Bucket(), terminating, id, None, {}, after_the_first_reading
    )
    result = asyncio.run(collector.collect(capture))

    assert stored == {"network.json": result.data}
    network, infiniband = json.loads(result.data)["links"]
    assert (network["name"], network["counters"]["sentBytes"], network["counters"]["receivedBytes"]) == (
        "eth0",
        1000,
        0,
    )
    assert infiniband == {"kind": "infiniband", "name": "mlx5_0/1", "counters": {"sentBytes": 4000}}


def test_only_the_busiest_of_many_links_are_kept():
    before, after = ({f"veth{n}": {"sentBytes": n * factor} for n in range(500)} for factor in (0, 1))
    assert [link.name for link in nic_counters.growth("network", before, after)] == [
        f"veth{n}" for n in range(499, 467, -1)
    ]
