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
# It asks for what the pod's first container asks for. So it fits the pod's LimitRange and quota, needs no more of the
# node, and keeps the pod's QoS class.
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
# But it never asks for whole processors. The static CPU manager would reserve them for it, and so bind the pod to a
# NUMA node before any GPU is chosen. Kustomize cannot subtract, so one processor becomes 999m, and more become 1999m.
#
# Only the items of a list can be chosen by a value. So each init container goes into one, beside its request and limit
# of processors, which are null if missing. The last two items see to it that each path below matches something.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: list-processors}
target: {annotationSelector: shmspill=taken}
patch: |
  - op: add
    path: /shmspill/inits
    value:
      - {cpu: []}
      - {cpu: []}
      - {cpu: ["1"], container: {resources: {requests: {cpu: "1"}, limits: {cpu: "1"}}}}
      - {cpu: ["2"], container: {resources: {requests: {cpu: "2"}, limits: {cpu: "2"}}}}
  - {op: copy, from: /shmspill/first/resources/requests/cpu, path: /shmspill/inits/0/cpu/-}
  - {op: copy, from: /shmspill/first/resources/limits/cpu, path: /shmspill/inits/0/cpu/-}
  - {op: move, from: /shmspill/first, path: /shmspill/inits/0/container}
  - {op: copy, from: /shmspill/second/resources/requests/cpu, path: /shmspill/inits/1/cpu/-}
  - {op: copy, from: /shmspill/second/resources/limits/cpu, path: /shmspill/inits/1/cpu/-}
  - {op: move, from: /shmspill/second, path: /shmspill/inits/1/container}
---
# Turns a number into a string, since a replacement keeps the type of what it replaces.
apiVersion: builtin
kind: PrefixTransformer
metadata: {name: processors-as-strings}
prefix: ""
fieldSpecs:
  - {path: shmspill/inits/container/resources/requests/cpu}
  - {path: shmspill/inits/container/resources/limits/cpu}
---
# The expressions see the list `cpu` as YAML, and test its first amount that is not null: a missing request is the
# limit. The first takes any whole number, written as 8, 8.0 or 8000m. The second then corrects the result for 1.
# A dot would split the path, so it is written as \x2e.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: no-whole-processors}
replacements:
  - source: {kind: Parts, name: shmspill, fieldPath: underTwoProcessors}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.inits.[cpu=^(- null\s)?- "?[1-9]\d*(\x2e0*|000m)?"?(\s|$)].container.resources.requests.cpu'
          - 'shmspill.inits.[cpu=^(- null\s)?- "?[1-9]\d*(\x2e0*|000m)?"?(\s|$)].container.resources.limits.cpu'
  - source: {kind: Parts, name: shmspill, fieldPath: underOneProcessor}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.inits.[cpu=^(- null\s)?- "?1(\x2e0*|000m)?"?(\s|$)].container.resources.requests.cpu'
          - 'shmspill.inits.[cpu=^(- null\s)?- "?1(\x2e0*|000m)?"?(\s|$)].container.resources.limits.cpu'
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: init-container}
target: {annotationSelector: shmspill=taken}
patch: |
  - {op: remove, path: /shmspill/pods/0/initContainers/-1}
  - {op: remove, path: /shmspill/pods/1/initContainers/-1}
  - {op: move, from: /shmspill/inits/0/container, path: /shmspill/pods/0/initContainers/0}
  - {op: move, from: /shmspill/inits/1/container, path: /shmspill/pods/1/initContainers/0}
