"""The init container's processors. With whole ones, the static CPU manager would bind the pod to a NUMA node."""

import json
import os
from pathlib import Path

import pytest
from harness import Missing, kubernetes
from harness.box import eventually
from harness.manifests import millicpus, render

# The first container's request and limit, the pod's QoS class, and the init container's thousandths of a processor
# from the policy and from the component.
CASES = [
    (None, None, "BestEffort", 0, 0),
    (0, 0, "BestEffort", 0, 0),
    (1, 1, "Guaranteed", 999, 999),
    ("1.0", "1000m", "Guaranteed", 999, 999),
    (None, "1", "Guaranteed", 999, 999),
    (None, 8, "Guaranteed", 7999, 1999),
    ("10", "10", "Guaranteed", 9999, 1999),
    ("2000m", 2.0, "Guaranteed", 1999, 1999),
    (1.5, "1.5", "Guaranteed", 1500, 1500),
    ("100m", "100m", "Guaranteed", 100, 100),
    (4, None, "Burstable", 3999, 1999),
    (1, 2, "Burstable", 999, 999),
    ("2500m", 3, "Burstable", 2500, 2500),
]


def pod(number, request, limit):
    resources = {kind: {"cpu": cpu} for kind, cpu in (("requests", request), ("limits", limit)) if cpu is not None}
    if limit:
        resources["limits"]["memory"] = "1Gi"
    spec = {"containers": [{"name": "train", "image": "trainer", "resources": resources}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{number:02}"}, "spec": spec}


PODS = [pod(number, request, limit) for number, (request, limit, *_) in enumerate(CASES)]
ONE_PROCESSOR = {"resources": {"limits": {"cpu": 1, "memory": "256Mi"}}}


def waiting_job(name):
    """Its own init container shows that the kubelet does reserve processors for one."""
    own = {"name": "own", "command": ["true"], **ONE_PROCESSOR}
    return kubernetes.job(name, [{"name": "train", "command": ["sleep", "1h"], **ONE_PROCESSOR}], [own])


@pytest.fixture
def server():
    return kubernetes.ApiServer()


@pytest.fixture
def node():
    if len(os.sched_getaffinity(0)) < 2:
        raise Missing("needs two processors, since the kubelet keeps one for itself")
    return kubernetes.Node()


@pytest.fixture
def rendered_pods(tmp_path):
    return render(tmp_path, PODS)


@pytest.fixture
def rendered_job(tmp_path):
    return render(tmp_path, [waiting_job("component")])[0]


def test_it_asks_for_no_whole_processors_and_the_pod_keeps_its_class(box, server, rendered_pods):
    server.start(box)
    assert [each["status"]["qosClass"] for each in server.admit_all(PODS)] == [case[2] for case in CASES]
    server.enable_policy()
    for case, *admitted in zip(CASES, server.admit_all(PODS), server.admit_all(rendered_pods), strict=True):
        _, _, qos_class, *expected = case
        assert [each["status"]["qosClass"] for each in admitted] == [qos_class] * 2, case
        assert [millicpus(each["spec"]["initContainers"][0]) for each in admitted] == expected, case


def test_only_the_policy_sees_a_limitranges_default(box, server, rendered_pods):
    """The manual warns of it. The first pod states no resources."""
    server.start(box)
    server.enable_policy()
    limits = {"limits": [{"type": "Container", "default": {"cpu": "2"}}]}
    server.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "whole"}, "spec": limits})
    admitted = server.admit_all([PODS[0], rendered_pods[0]])
    assert [millicpus(each["spec"]["initContainers"][0]) for each in admitted] == [1999, 2000]


def test_the_static_cpu_manager_reserves_processors_for_the_pods_own_containers_only(box, node, rendered_job):
    node.start(box, {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"})
    node.enable_policy()

    def reservations():
        state = json.loads(Path("/var/lib/kubelet/cpu_manager_state").read_text())
        return [set(containers) for containers in state.get("entries", {}).values()]

    for job in rendered_job, waiting_job("policy"):
        node.apply(job)
        assert eventually(lambda: any("train" in each for each in reservations()), 60), node.kubectl("describe", "pods")
        assert reservations() == [{"own", "train"}]
        (running,) = json.loads(node.kubectl("get", "pods", "--output=json").stdout)["items"]
        assert [each["name"] for each in running["spec"]["initContainers"]] == ["shmspill", "own"]
        # There may be no second processor to reserve, so this pod has to go first.
        assert node.kubectl("delete", "job,pod", "--all").returncode == 0
        assert eventually(lambda: not reservations(), 60)
