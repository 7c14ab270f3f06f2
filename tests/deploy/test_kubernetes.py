"""The component and the admission policy, on a real API server and a real node."""

import pytest
import yaml
from harness import kubernetes, nccl
from harness.docker import NCCL
from harness.kubernetes import job
from harness.manifests import COMPONENT, WORKLOADS, assert_preloaded, pods_of, policy, render

NCCL_JOB = [{"name": "train", "command": [*NCCL, "4", "4"]}]
# The sidecar ends the pod's wait only once it has read a name that spilled in the other container.
WRITER = "fallocate -l 100M /dev/shm/big && touch /dev/shm/made && until [ -e /dev/shm/seen ]; do sleep .1; done"
READER = "until [ -e /dev/shm/made ]; do sleep .1; done; stat -c '%F %s' /dev/shm/big; touch /dev/shm/seen; sleep 1h"
SHARING_JOB = (
    [{"name": "writer", "command": ["sh", "-c", WRITER], "env": [{"name": "SHMSPILL_NAMES", "value": "big"}]}],
    [{"name": "reader", "command": ["sh", "-c", READER], "restartPolicy": "Always"}],
)


@pytest.fixture
def node():
    return kubernetes.Node()


@pytest.fixture
def server():
    return kubernetes.ApiServer()


@pytest.fixture
def rendered_jobs(tmp_path):
    return render(tmp_path, [job("component", NCCL_JOB), job("component-sharing", *SHARING_JOB)])


@pytest.fixture
def rendered_pods(tmp_path):
    return pods_of(render(tmp_path, WORKLOADS))


def as_pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}


def test_nccl_is_rescued_in_a_pod_and_a_sidecar_sees_the_same_files(box, node, rendered_jobs):
    node.start(box)
    node.apply(job("bare", NCCL_JOB), *rendered_jobs)
    bare = node.finish("bare")["train"]

    def check_jobs_of(way):
        nccl.assert_fails_then_splits(bare, node.finish(way)["train"])
        sharing = node.finish(f"{way}-sharing")
        assert sharing["writer"].returncode == 0 and sharing["reader"].stdout == f"regular file {100 << 20}\n"

    check_jobs_of("component")
    node.enable_policy()
    node.apply(job("policy", NCCL_JOB), job("policy-sharing", *SHARING_JOB))
    check_jobs_of("policy")


@pytest.mark.outside
def test_the_policy_has_the_stable_api_and_the_manual_changes_it_to_the_beta():
    shipped = yaml.safe_load_all((COMPONENT / "policy.yaml").read_text())
    assert [each["apiVersion"] for each in shipped] == ["admissionregistration.k8s.io/v1"] * 2
    assert [each["apiVersion"] for each in policy()] == ["admissionregistration.k8s.io/v1beta1"] * 2


def test_the_policy_changes_pods_as_the_component_does_whoever_owns_them(box, server, rendered_pods):
    server.start(box)
    assert server.kubectl("create", "namespace", "labelled").returncode == 0
    server.enable_policy("labelled")
    for role, spec in pods_of(WORKLOADS).items():
        pod = as_pod(spec)
        owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "owner", "uid": "1"}
        pod["metadata"]["ownerReferences"] = [owner]
        changed, unchanged = server.admit(pod, "labelled")["spec"], server.admit(pod)["spec"]
        assert_preloaded(changed, unchanged)
        # The policy passes over a pod that the component has changed.
        by_component = server.admit(as_pod(rendered_pods[role]), "labelled")["spec"]
        assert_preloaded(by_component, unchanged)
        # Their processors differ, as test_processors.py shows.
        no_resources = {"resources": None}
        assert changed["initContainers"][0] | no_resources == by_component["initContainers"][0] | no_resources
    for windows in {"os": {"name": "windows"}}, {"nodeSelector": {"kubernetes.io/os": "windows"}}:
        pod = as_pod(pods_of(WORKLOADS)["bare", ""] | windows)
        assert "initContainers" not in server.admit(pod, "labelled")["spec"]


def test_a_pod_keeps_its_class_and_meets_the_namespaces_rules(box, server, rendered_pods):
    server.start(box)
    server.enable_policy()
    originals = pods_of(WORKLOADS)

    def classes(role):
        return {server.admit(as_pod(pods[role]))["status"]["qosClass"] for pods in (originals, rendered_pods)}

    assert classes(("bare", "")) == {"BestEffort"}
    limits = {"limits": [{"type": "Container", "min": {"cpu": "1", "memory": "512Mi"}}]}
    server.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "large"}, "spec": limits})
    label = "pod-security.kubernetes.io/enforce=restricted"
    assert server.kubectl("label", "namespace", "default", label).returncode == 0
    strict = originals["strict", ""]
    small = strict | {
        "containers": [strict["containers"][0] | {"resources": {"limits": {"cpu": "2", "memory": "32Mi"}}}]
    }
    lax = strict | {"containers": [strict["containers"][0] | {"securityContext": {}}]}
    # The manual warns of this one: the init container asks for less than the pod's whole processor.
    least = strict | {"containers": [strict["containers"][0] | {"resources": {"limits": {"cpu": "1"}}}]}
    for spec, reason in (small, "minimum memory usage"), (lax, "violates PodSecurity"), (least, "request is 999m"):
        assert reason in server.send([as_pod(spec)], "create", "--dry-run=server").stderr
    assert classes(("strict", "")) == {"Guaranteed"}
