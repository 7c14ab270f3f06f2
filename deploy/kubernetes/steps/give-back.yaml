# Undoes take.yaml, in reverse order.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: give-back-worker}
target: {kind: PyTorchJob, annotationSelector: "shmspill=taken,shmspill-skip!=Worker"}
patch: |
  - {op: move, from: /shmspill/pods/0, path: /spec/pytorchReplicaSpecs/Worker/template/spec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: give-back-master}
target: {kind: PyTorchJob, annotationSelector: "shmspill=taken,shmspill-skip!=Master"}
patch: |
  - {op: move, from: /shmspill/pods/0, path: /spec/pytorchReplicaSpecs/Master/template/spec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: give-back-cron}
target: {kind: CronJob, annotationSelector: shmspill=taken}
patch: |
  - {op: move, from: /shmspill/pods/0, path: /spec/jobTemplate/spec/template/spec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: give-back-template}
target: {kind: Job|Deployment|ReplicaSet|StatefulSet|DaemonSet, annotationSelector: shmspill=taken}
patch: |
  - {op: move, from: /shmspill/pods/0, path: /spec/template/spec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: give-back-pod}
target: {kind: Pod, annotationSelector: shmspill=taken}
patch: |
  - {op: move, from: /shmspill/pods/0, path: /spec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: unmark}
target: {annotationSelector: shmspill=taken}
patch: |
  - {op: remove, path: /shmspill}
  - {op: add, path: /metadata/annotations/shmspill, value: preloaded}
---
# So that a base and its overlay can both name the component.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: drop-parts}
patch: |
  apiVersion: shmspill.local/v1
  kind: Parts
  metadata: {name: shmspill}
  $patch: delete
