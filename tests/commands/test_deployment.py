"""The Dockerfile, the Compose file and the manifests: valid for Kubernetes, and true to the commands that they call."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from stream_app import Settings
from stream_app.cli import cli
from stream_app.core.version import VERSION
from stream_app.runtime.worker.app import DEFAULT_PORT

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "config" / "kubernetes"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
VERSIONS = ("1.33", "1.37")
OBJECTS = [
    one
    for path in sorted(FOLDER.glob("*.yaml"))
    if path.name != "kustomization.yaml"
    for one in yaml.safe_load_all(path.read_text())
]
WORKLOADS = [one for one in OBJECTS if "template" in one["spec"]]


def name_of(one):
    return f"{one['kind']}/{one['metadata']['name']}"


def parsed(arguments):
    """The command's parameters. It raises if the command line would refuse the call."""
    command = cli
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_context(command.name, list(arguments)).params


@pytest.mark.parametrize("one", OBJECTS, ids=name_of)
def test_each_object_fits_the_schemas_of_kubernetes(one):
    for version in VERSIONS:
        assert kubernetes_validate.validate(one, version, strict=True) == version


def test_the_schemas_refuse_a_misspelt_field():
    misspelt = json.loads(json.dumps(WORKLOADS[0]).replace("readinessProbe", "readynessProbe"))
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(misspelt, VERSIONS[-1], strict=True)


@pytest.mark.parametrize("workload", WORKLOADS, ids=name_of)
def test_each_pod_calls_a_command_that_listens_where_it_is_probed(workload):
    pod = workload["spec"]["template"]
    [container] = pod["spec"]["containers"]
    default = {"worker": DEFAULT_PORT, "serve": 8080}.get(container["args"][0])
    [port] = container["ports"]
    assert port["containerPort"] == int(parsed(container["args"])["setting_port"] or default)
    asked = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    assert asked == [{"path": path, "port": port["name"]} for path in ("/healthz", "/healthz", "/readyz")]
    assert workload["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert re.findall(r"^WORKDIR (.*)", DOCKERFILE, re.M)[-1] in [one["mountPath"] for one in container["volumeMounts"]]


def test_each_service_and_budget_selects_one_workload():
    labels = [one["spec"]["template"]["metadata"]["labels"] for one in WORKLOADS]
    selectors = [one["spec"]["selector"] for one in OBJECTS if one not in WORKLOADS]
    assert [labels.count(selector.get("matchLabels", selector)) for selector in selectors] == [1, 1, 1]


def test_the_pods_settings_load_and_so_do_the_calls_in_the_docs():
    assert Settings.load(FOLDER / "stream-app.toml").log_format == "json"
    calls = re.findall(r"`(\[\w+, .*\])`", (ROOT / "docs" / "production.md").read_text())
    assert [parsed(yaml.safe_load(call))["setting_port"] for call in calls] == ["6066"] * 6


@pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not installed")
def test_kustomize_gives_each_pod_the_settings_and_the_image():
    built = subprocess.run(["kubectl", "kustomize", FOLDER], check=True, capture_output=True, text=True).stdout
    objects = list(yaml.safe_load_all(built))
    for one in objects:
        kubernetes_validate.validate(one, VERSIONS[-1], strict=True)
    [settings] = [one["metadata"]["name"] for one in objects if one["kind"] == "ConfigMap"]
    pods = [one["spec"]["template"]["spec"] for one in objects if "template" in one.get("spec", {})]
    found = [(pod["volumes"][0]["configMap"]["name"], pod["containers"][0]["image"]) for pod in pods]
    assert found == [(settings, f"stream-app:{VERSION}")] * 2


def test_the_image_has_what_the_build_reads_and_compose_runs_it():
    copied = [name for line in re.findall(r"^COPY ([^-].*) \S+$", DOCKERFILE, re.M) for name in line.split()]
    assert copied == re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert all((ROOT / name).exists() for name in copied) and "hatch_build.py" in copied
    server = yaml.safe_load((ROOT / "docker-compose.kafka.yml").read_text())["services"]["stream-app"]
    assert server["build"] == "." and parsed(server["command"])["setting_workers"] == "2"
