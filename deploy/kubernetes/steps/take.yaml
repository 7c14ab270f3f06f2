# Moves a workload's pods to the front of the list `shmspill.pods`.
#
# The annotation `shmspill` stays on the workload, so that a second application passes over it. A PyTorchJob that has
# no Master, or no Worker, says so with the annotation `shmspill-skip: Master` or `shmspill-skip: Worker`.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: mark}
target:
  group: "|batch|apps|kubeflow.org"
  kind: Pod|Job|CronJob|Deployment|ReplicaSet|StatefulSet|DaemonSet|PyTorchJob
  annotationSelector: "!shmspill"
# Kustomize stops when a path matches nothing. With these two stand-ins, every later path matches something.
patch: |
  - {op: add, path: /metadata/annotations/shmspill, value: taken}
  - op: add
    path: /shmspill
    value:
      pods:
        - {containers: [{name: plain}], initContainers: [{name: plain}]}
        - containers: [{name: empty, env: [{name: LD_PRELOAD}]}]
          initContainers: [{name: empty, env: [{name: LD_PRELOAD}]}]
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: take-pod}
target: {kind: Pod, annotationSelector: shmspill=taken}
patch: |
  - {op: move, from: /spec, path: /shmspill/pods/0}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: take-template}
target: {kind: Job|Deployment|ReplicaSet|StatefulSet|DaemonSet, annotationSelector: shmspill=taken}
patch: |
  - {op: move, from: /spec/template/spec, path: /shmspill/pods/0}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: take-cron}
target: {kind: CronJob, annotationSelector: shmspill=taken}
patch: |
  - {op: move, from: /spec/jobTemplate/spec/template/spec, path: /shmspill/pods/0}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: take-master}
target: {kind: PyTorchJob, annotationSelector: "shmspill=taken,shmspill-skip!=Master"}
patch: |
  - {op: move, from: /spec/pytorchReplicaSpecs/Master/template/spec, path: /shmspill/pods/0}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: take-worker}
target: {kind: PyTorchJob, annotationSelector: "shmspill=taken,shmspill-skip!=Worker"}
patch: |
  - {op: move, from: /spec/pytorchReplicaSpecs/Worker/template/spec, path: /shmspill/pods/0}
---
# Turns a null list into an empty one, which a replacement can add to. No field is called `none`, so that is all it does.
apiVersion: builtin
kind: PrefixTransformer
metadata: {name: null-lists}
prefix: ""
fieldSpecs:
  - {path: "shmspill/pods[]/volumes[]/none"}
  - {path: "shmspill/pods[]/containers[]/env[]/none"}
  - {path: "shmspill/pods[]/containers[]/volumeMounts[]/none"}
  - {path: "shmspill/pods[]/initContainers[]/env[]/none"}
  - {path: "shmspill/pods[]/initContainers[]/volumeMounts[]/none"}
