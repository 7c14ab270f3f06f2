"""The files in deploy/ for Compose and Kubernetes."""

import os
import re
import shutil
import subprocess
import uuid

import pytest
import yaml
from harness import ROOT, docker, supplies
from harness.docker import NCCL, call

pytestmark = pytest.mark.outside
DEPLOY = ROOT / "deploy"


def test_the_compose_override(containers, tmp_path):
    has_plugin = call("compose", "version", check=False).returncode == 0
    compose = ["docker", "compose"] if has_plugin else [supplies.tool("docker-compose", "docker-compose")]
    job = {"image": docker.IMAGE, "network_mode": "none", "volumes": docker.job_mounts(), "command": [*NCCL, "4", "4"]}
    (tmp_path / "compose.yaml").write_text(yaml.dump({"services": {"job": job}}))

    def run():
        words = [*compose, "-p", f"shmspill-test-{uuid.uuid4().hex[:8]}", "run", "--rm", "-T", "job"]
        return docker.run_client(*words, cwd=tmp_path)

    bare = run()
    shutil.copy(DEPLOY / "compose.override.yaml", tmp_path)
    shutil.copy(docker.library(), tmp_path / "libshmspill.so")
    docker.assert_rescued(bare, run())


IMAGE = "shmspill-test-init:1"
WORKLOADS = list(yaml.safe_load_all((ROOT / "tests/deploy/workloads.yaml").read_text()))
LIBRARY_IN_POD = "/shmspill/libshmspill.so"


def render(folder):
    shutil.copy(ROOT / "tests/deploy/workloads.yaml", folder)
    overlay = {
        "resources": ["workloads.yaml"],
        "components": [os.path.relpath(DEPLOY / "kubernetes", folder)],
        "images": [{"name": "shmspill", "newName": IMAGE.split(":")[0], "newTag": "1"}],
    }
    (folder / "kustomization.yaml").write_text(yaml.dump(overlay))
    kubectl = supplies.fetch("kubectl") / "bin/kubectl"
    return list(yaml.safe_load_all(subprocess.check_output([kubectl, "kustomize", folder], timeout=60)))


def pods_of(workloads):
    """The pod of each role of each workload that the component is for."""
    found = {}
    for workload in workloads:
        name, spec = workload["metadata"]["name"], workload.get("spec")
        if workload["kind"] == "Pod":
            found[name, ""] = spec
        elif workload["kind"] not in ("ConfigMap", "RayCluster"):
            roles = spec.get("pytorchReplicaSpecs") or {"": spec.get("jobTemplate", workload)["spec"]}
            found |= {(name, role): each["template"]["spec"] for role, each in roles.items()}
    return found


@pytest.fixture
def pods(tmp_path):
    return pods_of(render(tmp_path))


def environment(container):
    """As the kubelet makes it: in order, with $(NAME) standing for an earlier variable."""
    maps = {each["metadata"]["name"]: each["data"] for each in WORKLOADS if each["kind"] == "ConfigMap"}
    values = {}
    for entry in container.get("env", []):
        # The API server refuses an entry with both, and a server-side apply refuses a repeated name.
        assert entry["name"] not in values and not ("value" in entry and "valueFrom" in entry)
        if source := entry.get("valueFrom", {}).get("configMapKeyRef"):
            values[entry["name"]] = maps[source["name"]][source["key"]]
        else:
            values[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda use: values[use[1]], entry.get("value", ""))
    return values


def test_the_component_adds_to_a_workload_and_takes_nothing_away(pods):
    originals = pods_of(WORKLOADS)
    assert set(pods) == set(originals) and len(pods) == 7
    for role, pod in pods.items():
        original = originals[role]
        *earlier, init = pod["initContainers"]
        assert earlier == original.get("initContainers", []) and (init["name"], init["image"]) == ("shmspill", IMAGE)
        assert pod["volumes"] == [*original.get("volumes", []), {"name": "shmspill", "emptyDir": {}}]
        for container, before in zip(pod["containers"], original["containers"], strict=True):
            mount = {"name": "shmspill", "mountPath": "/shmspill", "readOnly": True}
            assert container["volumeMounts"] == [*before.get("volumeMounts", []), mount]
            own = environment(before).get("LD_PRELOAD", "")
            added = {"LD_PRELOAD": f"{LIBRARY_IN_POD}:{own}", "LD_PRELOAD_OF_POD": own}
            assert environment(container) == environment(before) | added
    assert environment(pods["strict", ""]["containers"][0])["LD_PRELOAD"] == f"{LIBRARY_IN_POD}:libz.so.1"


def test_the_component_leaves_other_kinds_alone(tmp_path):
    others = [each for each in WORKLOADS if each["kind"] in ("ConfigMap", "RayCluster")]
    rendered = render(tmp_path)
    assert len(rendered) == len(WORKLOADS) and others and all(each in rendered for each in others)


def test_a_guaranteed_and_restricted_pod_stays_so(pods):
    pod = pods["strict", ""]
    for container in *pod["initContainers"], *pod["containers"]:
        limits, security = container["resources"]["limits"], container["securityContext"]
        assert set(limits) == {"cpu", "memory"} and container["resources"].get("requests", limits) == limits
        assert security["runAsNonRoot"] is True and security["allowPrivilegeEscalation"] is False
        assert security["capabilities"] == {"drop": ["ALL"]}
        assert security["seccompProfile"] == {"type": "RuntimeDefault"}


def test_the_init_container_does_not_inherit_a_pods_root(pods):
    """The kubelet does not start a container that has runAsNonRoot and would run as root."""
    pod = pods["nightly", ""]
    assert pod["securityContext"]["runAsUser"] == 0
    assert (pod["securityContext"] | pod["initContainers"][0]["securityContext"])["runAsUser"] != 0


@pytest.mark.parametrize("role", [("bare", ""), ("furnished", "Worker")], ids=["Job", "PyTorchJob"])
def test_the_components_two_steps_run_in_docker(containers, pods, tmp_path, role):
    call(
        "build",
        "--network=none",
        f"--build-arg=BASE={docker.IMAGE}",
        "-t",
        IMAGE,
        "-f",
        DEPLOY / "kubernetes/Dockerfile",
        supplies.packages(),
    )
    (empty_dir := tmp_path / "volume").mkdir()
    empty_dir.chmod(0o777)

    def options(container):
        (mount,) = container["volumeMounts"]
        variables = (f"--env={name}={value}" for name, value in environment(container).items())
        return "-v", f"{empty_dir}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}", *variables

    (init,), (job,) = pods[role]["initContainers"], pods[role]["containers"]
    limits = "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--memory=32m"
    user = f"--user={init['securityContext']['runAsUser']}"
    copied = containers.run((*options(init), *limits, user), image=init["image"])
    assert copied.returncode == 0, copied.stdout
    docker.assert_rescued(containers.run((), *NCCL, 4, 4), containers.run(options(job), *NCCL, 4, 4))
