"""What the Kustomize component and the admission policy make of a workload."""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from . import ROOT, supplies

Manifest = dict[str, Any]

COMPONENT = ROOT / "deploy/kubernetes"
INIT_IMAGE = "shmspill-test-init:1"
LIBRARY_IN_POD = "/shmspill/libshmspill.so"
WORKLOADS = list(yaml.safe_load_all((ROOT / "tests/deploy/workloads.yaml").read_text()))


def render(folder: Path, workloads: Iterable[Manifest], base: Path | None = None) -> list[Manifest]:
    """What the documented kustomization.yaml makes of the workloads, and of those in the folder `base`."""
    folder.mkdir(exist_ok=True)
    (folder / "workloads.yaml").write_text(yaml.dump_all(json.loads(json.dumps(list(workloads)))))
    name, tag = INIT_IMAGE.split(":")
    overlay = {
        "resources": ["workloads.yaml", *([os.path.relpath(base, folder)] if base else [])],
        "components": [os.path.relpath(COMPONENT, folder)],
        "images": [{"name": "shmspill", "newName": name, "newTag": tag}],
    }
    (folder / "kustomization.yaml").write_text(yaml.dump(overlay))
    kubectl = supplies.fetch("kubectl") / "bin/kubectl"
    return list(yaml.safe_load_all(subprocess.check_output([kubectl, "kustomize", folder], timeout=60)))


def pods_of(workloads: Iterable[Manifest]) -> dict[tuple[str, str], Manifest]:
    """The pod of each role of each workload that the component is for."""
    found = {}
    for workload in workloads:
        name, spec = workload["metadata"]["name"], workload.get("spec", {})
        if workload["kind"] == "Pod":
            found[name, ""] = spec
        elif workload["kind"] != "ConfigMap" and name != "other":
            roles = spec.get("pytorchReplicaSpecs") or {"": spec.get("jobTemplate", workload)["spec"]}
            found |= {(name, role): each["template"]["spec"] for role, each in roles.items()}
    return found


def environment(container: Manifest) -> dict[str, str]:
    """As the kubelet makes it: in order, with $(NAME) standing for an earlier variable."""
    maps = {each["metadata"]["name"]: each["data"] for each in WORKLOADS if each["kind"] == "ConfigMap"}
    values: dict[str, str] = {}
    for entry in container.get("env") or []:
        # The API server refuses an entry with both, and a server-side apply refuses a repeated name.
        assert entry["name"] not in values and not (entry.get("value") and "valueFrom" in entry)
        if source := entry.get("valueFrom", {}).get("configMapKeyRef"):
            values[entry["name"]] = maps[source["name"]][source["key"]]
        else:
            values[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda use: values[use[1]], entry.get("value") or "")
    return values


def assert_preloaded(pod: Manifest, original: Manifest) -> None:
    """That `pod` is `original` with the library in every container, and with nothing else changed."""
    init, *others = pod["initContainers"]
    assert (init["name"], init["image"]) == ("shmspill", INIT_IMAGE)
    volume = {"name": "shmspill", "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
    assert pod["volumes"] == [*original.get("volumes", []), volume]
    assert _without(pod, "volumes", "containers", "initContainers") == _without(
        original, "volumes", "containers", "initContainers"
    )
    before = [*original.get("initContainers", []), *original["containers"]]
    for container, was in zip([*others, *pod["containers"]], before, strict=True):
        mount = {"name": "shmspill", "mountPath": "/shmspill", "readOnly": True}
        assert container["volumeMounts"] == [*was.get("volumeMounts", []), mount]
        assert _without(container, "env", "volumeMounts") == _without(was, "env", "volumeMounts")
        own, variables = environment(was), _without(environment(container), "LD_PRELOAD_OF_POD")
        preload = LIBRARY_IN_POD + (f":{own['LD_PRELOAD']}" if "LD_PRELOAD" in own else "")
        referring = {"FOR_RANKS": f"-x LD_PRELOAD={preload}"} if "FOR_RANKS" in own else {}
        assert variables == own | referring | {"LD_PRELOAD": preload}
    first = original["containers"][0]
    for kind in "requests", "limits":
        wanted, asked = first.get("resources", {}).get(kind, {}), init["resources"].get(kind, {})
        assert _without(asked, "cpu") == _without(wanted, "cpu", "nvidia.com/gpu")
        assert ("cpu" in asked) == ("cpu" in wanted)
    if millicpus(first):
        assert millicpus(init) % 1000 and millicpus(init) <= millicpus(first)


def millicpus(container: Manifest) -> int:
    """What a container requests, in thousandths of a processor. A missing request is the limit."""
    resources = container.get("resources", {})
    amount = str((resources.get("limits", {}) | resources.get("requests", {})).get("cpu", 0))
    return int(amount[:-1]) if amount.endswith("m") else round(float(amount) * 1000)


def _without(mapping: Manifest, *keys: str) -> Manifest:
    return {key: value for key, value in mapping.items() if key not in keys}


def policy() -> list[Manifest]:
    """With the manual's change for Kubernetes 1.34, which is what the tests run."""
    (change,) = re.findall(r"sed -i '(.*)' deploy/kubernetes/policy.yaml", (ROOT / "docs/deploying.md").read_text())
    text = subprocess.check_output(["sed", change, COMPONENT / "policy.yaml"], text=True)
    return list(yaml.safe_load_all(re.sub(r"YOUR-REGISTRY/shmspill:[\d.]+", INIT_IMAGE, text)))
