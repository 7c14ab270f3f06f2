# Adds the volume, and the init container that copies the library to it before any other container starts.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: volume}
replacements:
  - source: {kind: Parts, name: shmspill, fieldPath: volume}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.volumes.[name=^shmspill$|^\^]'
        options: {create: true}
  - source: {kind: Parts, name: shmspill, fieldPath: initContainer}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.first'
        options: {create: true}
---
# It asks for what the pod's first container asks for. So it meets any LimitRange or quota that the pod meets, needs no
# more of the node, and keeps the pod's class of service.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: resources}
target: {annotationSelector: shmspill=taken}
patch: |
  - {op: copy, from: /shmspill/first, path: /shmspill/second}
  - {op: copy, from: /shmspill/pods/0/containers/0/resources, path: /shmspill/first/resources}
  - {op: copy, from: /shmspill/pods/1/containers/0/resources, path: /shmspill/second/resources}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: no-devices}
target: {annotationSelector: shmspill=taken}
patch: |
  kind: Any
  metadata: {name: any}
  shmspill:
    first: &without-devices
      resources:
        claims: null
        limits: {nvidia.com/gpu: null, amd.com/gpu: null}
        requests: {nvidia.com/gpu: null, amd.com/gpu: null}
    second: *without-devices
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: init-container}
target: {annotationSelector: shmspill=taken}
patch: |
  - {op: remove, path: /shmspill/pods/0/initContainers/-1}
  - {op: remove, path: /shmspill/pods/1/initContainers/-1}
  - {op: move, from: /shmspill/first, path: /shmspill/pods/0/initContainers/0}
  - {op: move, from: /shmspill/second, path: /shmspill/pods/1/initContainers/0}
