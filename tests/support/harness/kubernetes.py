"""A real Kubernetes of one node, in the confinement."""

import json
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import yaml

from . import confinement, docker, locks, sandbox, supplies
from .box import Box, eventually
from .manifests import COMPONENT, INIT_IMAGE, Manifest, policy

PAUSE_IMAGE = "shmspill-test-pause:1"
BUSYBOX_IMAGE = "shmspill-test-busybox:1"
STATE = Path("/run/kubernetes")
# A kubelet refuses 127.x for its node. This one is reserved for examples, and is put on loopback.
ADDRESS = "192.0.2.1"
SHARED = 1 << 20


def _build_busybox(context: Path) -> None:
    """Like Docker's own image, it has glibc's loader and what busybox needs, but no libdl."""
    busybox = supplies.fetch("busybox") / "bin/busybox"
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", busybox], text=True))
    for source, target in {busybox: "/bin/busybox", **{path: path for path in libraries}}.items():
        (copy := context / f"root{target}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    (context / "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
    docker.call("build", "--network=none", "-t", BUSYBOX_IMAGE, context)


def _save_images() -> Path:
    """The jobs' images, the init container's from the real Dockerfile, and the one that holds a pod's namespaces."""
    docker.require()
    packages, folder = supplies.packages(), supplies.BUILT / "images"
    with locks.holding(folder / ".lock"):
        base = f"--build-arg=BASE={docker.IMAGE}"
        docker.call("build", "--network=none", base, "-t", INIT_IMAGE, "-f", COMPONENT / "Dockerfile", packages)
        (folder / "pause").mkdir(exist_ok=True)
        (folder / "pause/Dockerfile").write_text(f'FROM {docker.IMAGE}\nENTRYPOINT ["sleep", "infinity"]\n')
        docker.call("build", "--network=none", "-t", PAUSE_IMAGE, folder / "pause")
        _build_busybox(folder / "busybox")
        docker.call("save", "-o", folder / "new.tar", docker.IMAGE, BUSYBOX_IMAGE, INIT_IMAGE, PAUSE_IMAGE)
        (folder / "new.tar").chmod(0o644)
        return (folder / "new.tar").replace(folder / "images.tar")


class ApiServer:
    """Admits and stores, and runs no pod. Make it outside the box, which cannot download."""

    def __init__(self) -> None:
        confinement.require()
        self.programs = [supplies.fetch("kubernetes") / "bin", supplies.fetch("kubectl") / "bin"]

    def start(self, box: Box) -> None:
        confinement.enter(box)
        self.box = box
        path = ":".join(map(str, [*self.programs, "/usr/bin", "/usr/sbin"]))
        self.env: dict[str, object] = {"PATH": path, "KUBECONFIG": STATE / "config"}
        STATE.mkdir()
        box.ok("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo", env=self.env)
        box.ok("openssl", "genrsa", "-out", STATE / "key", 2048, env=self.env)
        token = secrets.token_hex()
        (STATE / "tokens").write_text(f"{token},admin,1,system:masters\n")
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{STATE}/certs/apiserver.crt"}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
        (STATE / "config").write_text(yaml.dump({"apiVersion": "v1", "kind": "Config", **config}))
        store = "http://127.0.0.1:2379"
        self.daemon(
            "etcd",
            f"--data-dir={STATE}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        log = self.daemon(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            f"--advertise-address={ADDRESS}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={STATE}/certs",
            f"--token-auth-file={STATE}/tokens",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--service-account-key-file={STATE}/key",
            f"--service-account-signing-key-file={STATE}/key",
            "--service-account-issuer=https://localhost",
            "--disable-admission-plugins=ServiceAccount",
            "--kubelet-preferred-address-types=Hostname",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        assert eventually((STATE / "certs/apiserver.crt").exists, 60), log.read_text()[-2000:]
        assert eventually(lambda: self.kubectl("get", "namespace/default").returncode == 0, 120), log.read_text()

    def daemon(self, *command: object) -> Path:
        return confinement.start_daemon(self.box, *command, env=self.env)

    def kubectl(self, *words: object) -> "subprocess.CompletedProcess[str]":
        return self.box.run("kubectl", *words, env=self.env)

    def send(self, manifests: Iterable[Manifest], *words: object) -> "subprocess.CompletedProcess[str]":
        (path := self.box.tmp / "manifests.yaml").write_text(yaml.dump_all(manifests))
        return self.kubectl(*words, "-f", path)

    def apply(self, *manifests: Manifest) -> None:
        """On the server's side, which also refuses a repeated variable."""
        done = self.send(manifests, "apply", "--server-side")
        assert done.returncode == 0, done.stderr

    def admit(self, pod: Manifest, namespace: str = "default") -> Manifest:
        """The pod as it would be stored."""
        return self.admit_all([pod], namespace)[0]

    def admit_all(self, pods: Iterable[Manifest], namespace: str = "default") -> list[Manifest]:
        done = self.send(pods, "create", "--dry-run=server", "--output=yaml", f"--namespace={namespace}")
        assert done.returncode == 0, done.stderr
        return list(yaml.safe_load_all(done.stdout))

    def enable_policy(self, namespace: str = "default") -> None:
        self.apply(*policy())
        assert self.kubectl("label", "namespace", namespace, "shmspill=enabled").returncode == 0
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}}
        pod["spec"] = {"containers": [{"name": "any", "image": "any"}]}
        in_force = eventually(lambda: "initContainers" in self.admit(pod, namespace)["spec"], 60)
        assert in_force, Path("/var/log/kube-apiserver").read_text()[-3000:]


class Node(ApiServer):
    """Runs Jobs too. Limits are not enforced there."""

    def __init__(self) -> None:
        super().__init__()
        runtime = supplies.fetch("containerd")
        self.programs += [runtime / "usr/bin", runtime / "usr/sbin"]
        self.images = _save_images()
        self.job_files = docker.job_files()

    def start(self, box: Box, kubelet_settings: Manifest | None = None) -> None:
        super().start(box)
        sandbox.mount("none", "/", flags=sandbox.RECURSIVE | SHARED)
        (STATE / "job").mkdir()
        for target, source in self.job_files.items():
            shutil.copy(source, STATE / "job" / Path(target).name)
        self._start_runtime()
        controllers = "--controllers=job", "--leader-elect=false", "--secure-port=0"
        self.daemon("kube-controller-manager", f"--kubeconfig={STATE}/config", *controllers)
        self._start_kubelet(kubelet_settings or {})

    def _start_runtime(self) -> None:
        (STATE / "containerd.toml").write_text(f"""
            version = 2
            root = "/var/lib/containerd"
            state = "{STATE}/containerd"
            # Tracing would call out, and aufs would load a module.
            disabled_plugins = [
                "io.containerd.internal.v1.tracing",
                "io.containerd.tracing.processor.v1.otlp",
                "io.containerd.snapshotter.v1.aufs",
            ]
            [grpc]
            address = "{STATE}/runtime"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            disable_apparmor = true
            disable_cgroup = true
            restrict_oom_score_adj = true
            cni = {{bin_dir = "{STATE}/cni", conf_dir = "{STATE}/cni"}}
        """)
        log = self.daemon("containerd", f"--config={STATE}/containerd.toml")
        assert eventually((STATE / "runtime").exists), log.read_text()[-2000:]
        client = "ctr", f"--address={STATE}/runtime", "--namespace=k8s.io"
        self.box.ok(*client, "images", "import", self.images, env=self.env)

    def _start_kubelet(self, more_settings: Manifest) -> None:
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{STATE}/runtime",
            "volumePluginDir": f"{STATE}/plugins",
            "resolvConf": "",
            # It may change no cgroup, sysctl or firewall.
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "makeIPTablesUtilChains": False,
            # It runs on any machine, however full.
            "failCgroupV1": False,
            "failSwapOn": False,
            "localStorageCapacityIsolation": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
        }
        (STATE / "kubelet.yaml").write_text(yaml.dump(settings | more_settings))
        files = f"--config={STATE}/kubelet.yaml", f"--kubeconfig={STATE}/config", f"--containerd={STATE}/runtime"
        log = self.daemon("kubelet", *files, f"--node-ip={ADDRESS}")
        assert eventually(lambda: self.kubectl("get", "node", confinement.HOST).returncode == 0, 60), log.read_text()

    def finish(self, job: str) -> dict[str, "subprocess.CompletedProcess[str]"]:
        """Waits for a Job's pod to end, and returns what each container that started did."""

        def pod() -> Manifest:
            found = json.loads(self.kubectl("get", "pods", f"--selector=job-name={job}", "--output=json").stdout)
            return dict(found["items"][0]) if found["items"] else {"status": {}}

        assert eventually(lambda: pod()["status"].get("phase") in ("Succeeded", "Failed"), 120), pod()["status"]
        ended = pod()
        name, status = ended["metadata"]["name"], ended["status"]
        return {
            each["name"]: subprocess.CompletedProcess(
                job, each["state"]["terminated"]["exitCode"], self.kubectl("logs", name, each["name"]).stdout
            )
            for each in [*status.get("initContainerStatuses", []), *status["containerStatuses"]]
            if "terminated" in each["state"]
        }


def job(name: str, containers: list[Manifest], init_containers: Iterable[Manifest] = ()) -> Manifest:
    """A Job for `Node`, which has neither a scheduler nor a pod network. Each container finds NCCL in /opt."""
    common = {"image": docker.IMAGE, "volumeMounts": [{"name": "job", "mountPath": "/opt"}]}
    pod = {
        "nodeName": confinement.HOST,
        "hostNetwork": True,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "job", "hostPath": {"path": f"{STATE}/job"}}],
        "initContainers": [common | each for each in init_containers],
        "containers": [common | each for each in containers],
    }
    spec = {"backoffLimit": 0, "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
