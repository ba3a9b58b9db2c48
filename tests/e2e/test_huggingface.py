"""examples/huggingface: a trainer that was not written for Rankscope, with a real tokeniser in its loader's workers."""

import pytest
import yaml
from huggingface_hub import constants, try_to_load_from_cache

from rankscope_sandbox import assets
from tests.waiting import eventually

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.long
def test_a_slow_tokeniser_is_found(tenant):
    assert try_to_load_from_cache(MODEL, "model.safetensors"), f"{MODEL} is not in the cache; run `make model`."
    objects = list(yaml.safe_load_all(tenant.kubectl("kustomize", str(assets.examples() / "huggingface")).stdout))
    [job] = [each for each in objects if each["kind"] == "Job"]
    [models] = [volume for volume in job["spec"]["template"]["spec"]["volumes"] if volume["name"] == "models"]
    models["hostPath"]["path"] = constants.HF_HUB_CACHE
    tenant.apply(*objects)

    def pods():
        return sorted(pod.metadata.name for pod in tenant.core.list_namespaced_pod(tenant.name).items)

    def logs():
        return "".join(tenant.sandbox.logs(tenant.name, pod, "trainer") for pod in pods())

    def losses():
        return logs().count("'loss'")

    eventually(losses, lambda: f"the first step:\n{logs()[-3000:]}", seconds=180, every=0.5)
    window = {"steps": 10, "delay": "0s"}  # a window by time holds too few steps on a busy machine
    status = tenant.succeed("finetune", {"workload": {"kind": "Job", "name": "finetune"}}, window)

    assert status["ranks"] == 2  # neither torchrun nor a worker counts as one
    found = [(item["type"], item.get("rank"), item.get("pod"), item.get("cause")) for item in status["findings"]]
    assert found[0] == ("Straggler", 1, pods()[1], "DataLoading"), status["findings"]
    assert all(rank != 0 for _, rank, _, _ in found), status["findings"]
    assert "in data loading" in status["verdict"]
    so_far = losses()
    eventually(lambda: losses() > so_far, "the job to train on", every=0.5)
