"""What the Kustomize component renders. test_kubernetes.py runs it."""

import copy

import pytest
from harness.manifests import WORKLOADS, assert_preloaded, pods_of, render

pytestmark = pytest.mark.outside


def test_it_adds_to_every_container_and_takes_nothing_away(tmp_path):
    pods, originals = pods_of(render(tmp_path, WORKLOADS)), pods_of(WORKLOADS)
    assert set(pods) == set(originals) and len(pods) == 7
    for role, pod in pods.items():
        assert_preloaded(pod, originals[role])


def test_it_leaves_other_kinds_alone(tmp_path):
    others = [each for each in WORKLOADS if each["kind"] == "ConfigMap" or each["metadata"]["name"] == "other"]
    rendered = render(tmp_path, WORKLOADS)
    assert len(rendered) == len(WORKLOADS) and len(others) == 3 and all(each in rendered for each in others)
    assert sorted(map(str, render(tmp_path, others))) == sorted(str(each) for each in rendered if each in others)


@pytest.mark.parametrize("nothing", [None, []], ids=["null", "empty"])
def test_a_null_or_empty_list_is_like_a_missing_one(tmp_path, nothing):
    workloads = copy.deepcopy(WORKLOADS)
    for pod in pods_of(workloads).values():
        for container in *pod.get("initContainers", []), *pod["containers"]:
            container.setdefault("env", nothing)
            container.setdefault("volumeMounts", nothing)
        pod.setdefault("volumes", nothing)
        pod.setdefault("initContainers", nothing)
    assert render(tmp_path, workloads) == render(tmp_path, WORKLOADS)


@pytest.mark.parametrize("nothing", [None, {}], ids=["null", "empty"])
def test_null_or_empty_annotations_and_resources_are_like_missing_ones(tmp_path, nothing):
    workloads = copy.deepcopy(WORKLOADS)
    for workload in workloads:
        workload["metadata"].setdefault("annotations", nothing)
    for pod in pods_of(workloads).values():
        pod["containers"][0].setdefault("resources", nothing)
    pods, expected = pods_of(render(tmp_path, workloads)), pods_of(render(tmp_path, WORKLOADS))
    assert {role: pod["initContainers"] for role, pod in pods.items()} == {
        role: pod["initContainers"] for role, pod in expected.items()
    }


def test_applying_it_twice_is_applying_it_once(tmp_path):
    once = render(tmp_path / "once", WORKLOADS)
    assert render(tmp_path / "again", once) == once
    render(tmp_path / "base", WORKLOADS[:2])
    assert render(tmp_path / "overlay", WORKLOADS[2:], base=tmp_path / "base") == once


def test_the_init_container_does_not_inherit_a_pods_root(tmp_path):
    """The kubelet does not start a container that has runAsNonRoot and would run as root."""
    pod = pods_of(render(tmp_path, WORKLOADS))["nightly", ""]
    assert pod["securityContext"]["runAsUser"] == 0
    assert (pod["securityContext"] | pod["initContainers"][0]["securityContext"])["runAsUser"] != 0
