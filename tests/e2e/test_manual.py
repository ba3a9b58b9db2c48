"""The manual's commands and manifests, against the sandbox."""

import json
import re
import shutil

import pytest
import typer
import yaml

from rankscope.api.target import WorkloadKind
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.lookup import named_target, resolve
from rankscope.cluster.workloads import list_paths, pod_set, pod_templates
from rankscope_cli.app import application, as_kubectl_reads
from rankscope_cli.doctor import admission
from tests.e2e.tenant import Tenant, sleeper
from tests.manual import PAGES, ROOT, blocks, commands
from tests.ports import free_port
from tests.waiting import eventually

QUICK_START = "docs/start/quickstart.md"
CANNOT_RUN_HERE = re.compile(r"docker|hf|tail|tensorboard|make|pip|python|source|for|done|\w+=.*")
CHART_VALUES = yaml.safe_load((ROOT / "charts/rankscope/values.yaml").read_text())
COMMANDS = [words for page in PAGES if page != QUICK_START for words in commands(page)]
MANIFESTS = [pytest.param(text, id=f"{page}-{at}") for page in PAGES for at, text in enumerate(blocks(page, "yaml"))]


@pytest.mark.long
def test_the_quick_start_runs_as_it_is_written(rankscope, tmp_path):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/profilewatch.yaml", tmp_path / "examples")
    job = (ROOT / "examples/job.yaml").read_text()
    (tmp_path / "examples/job.yaml").write_text(job.replace("29500", str(free_port())))  # the demo's test runs it too
    printed = rankscope("".join(blocks(QUICK_START, "sh")), program=("bash", "-ec"))
    assert re.search(r"job/train +Straggling +4 .* rank 3 \(pod train-1-.* in data loading, at __getitem__", printed), (
        printed
    )
    assert "Nothing failed. " in printed and (tmp_path / "run/report.html").is_file()


@pytest.fixture(scope="module")
def reader(cluster):
    tenant = Tenant(cluster)
    yield tenant
    tenant.close()


def assert_accepted(tenant, manifest):
    done = tenant.kubectl("create", "--dry-run=server", "--validate=strict", "-o", "json", "-f", "-", stdin=manifest)
    return json.loads(done.stdout)


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(words)[:60])
def test_a_command_passes_a_dry_run(reader, rankscope, tmp_path, words):
    for folder in "charts", "examples":
        (tmp_path / folder).symlink_to(ROOT / folder)
    shutil.copy(reader.sandbox.values_file, tmp_path / "values.yaml")
    words = words[words.index("rankscope") :] if words[0] == "srun" else words[words[0] == "tests/loopback.sh" :]
    program, *args = [reader.name if word == "ml" else word for word in words[words[:2] == ["kubectl", "rankscope"] :]]
    if (program, args[:1]) == ("rankscope", ["capture"]):
        args = [word for word in args if word not in ("--open", "--download")]
        assert_accepted(reader, rankscope(*args, "--dry-run", "-o", "yaml"))
    elif program == "rankscope":
        name, *rest = as_kubectl_reads(args)
        assert typer.main.get_command(application([name])).commands[name].make_context(name, rest).params
    elif program == "helm":
        rankscope(*args, "--dry-run", program=("helm",))
    elif program == "kubectl":
        done = rankscope.run(
            *args, *["--dry-run=server"] * (args[0] not in ("get", "wait", "events")), program=("kubectl",)
        )
        # The objects that an earlier dry run would have made are not there, and the chart's are.
        assert done.returncode == 0 or re.search(
            r"\((NotFound|AlreadyExists)\)|namespaces .* not found", done.stderr
        ), done.stderr
    else:
        assert CANNOT_RUN_HERE.fullmatch(program)


@pytest.mark.parametrize("text", MANIFESTS)
def test_a_manifest_or_a_part_of_one_is_accepted(reader, tmp_path, text):
    part = yaml.safe_load(text)
    if "apiVersion" in part:
        assert_accepted(reader, text)
    elif part.keys() <= CHART_VALUES.keys():
        (tmp_path / "values.yaml").write_text(text)
        files = ["-f", str(reader.sandbox.values_file), "-f", str(tmp_path / "values.yaml")]
        assert "kind: Deployment" in reader.sandbox.helm("template", str(ROOT / "charts/rankscope"), *files).stdout
    elif part.keys() == {"spec"}:
        assert_accepted(reader, json.dumps(reader.session_object("part", **part["spec"])))
    else:
        metadata = {"name": "part", "labels": {"rankscope.dev/inject": "enabled"}} | part["metadata"]
        containers = [sleeper() | own for own in part.get("spec", {}).get("containers", [{}])]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}}
        trial = admission.Trial(assert_accepted(reader, json.dumps(pod)))
        assert trial.sidecar and not trial.note


@pytest.fixture
def served(reader):
    """Makes the API server keep a kind whose operator is not installed. Other tests expect it not to."""
    made = []

    def serve(kind, example):
        plural = list_paths(kind, "")[0].rpartition("/")[2]
        made.append(reader.stub_crd(example["apiVersion"], example["kind"], plural))

    yield serve
    for name in made:
        reader.kubectl("delete", "crd", name)


@pytest.mark.parametrize("kind", [*(kind for kind in WorkloadKind if list_paths(kind, "")), WorkloadKind.POD])
def test_each_kind_has_a_recipe_whose_pods_are_injected_and_counted(reader, served, kind):
    recipes = dict(re.findall(r"\[`(\w+/\w+)`\]\((\S+)\)", (ROOT / "docs/guides/workloads.md").read_text()))
    [(reference, file)] = [item for item in recipes.items() if item[0].startswith(f"{kind.lower()}/")]
    example = list(yaml.safe_load_all((ROOT / "docs/guides" / file).read_text()))[-1]
    cluster = Connection(KubeOptions(reader.name, kubeconfig=reader.sandbox.env["KUBECONFIG"]))
    target = named_target([reference], None)
    if "." in example["apiVersion"]:
        served(kind, example)
        eventually(lambda: reader.apply(example, check=False).returncode == 0, "the kind to be served")
        entry = resolve(cluster, target)
    else:  # its controller would start the pods
        entry = Entry(target, [], assert_accepted(reader, json.dumps(example)))

    templates = [example] if kind is WorkloadKind.POD else list(pod_templates(entry.body["spec"]))
    assert templates or kind is WorkloadKind.TRAIN_JOB
    assert all(admission.try_pod(cluster, template).sidecar for template in templates)
    named = entry.body | {"status": {"rayClusterName": "llama-x7k2p"}}
    assert pod_set(target, named).size == {"PyTorchJob": 4, "Deployment": 1, "Pod": 1}.get(kind, 2)
