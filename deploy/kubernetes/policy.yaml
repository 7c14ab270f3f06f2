# Preloads the library in every container of every new pod, in the namespaces labelled `shmspill=enabled`.
# Put your image's name in the variable `image`, and apply this file.
# It is for Kubernetes 1.36 and later. For 1.34 and 1.35, change `v1` to `v1beta1` in both `apiVersion` lines.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: shmspill}
spec:
  # A pod that the policy cannot change starts as it was written.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
    - name: runs-on-linux
      expression: >-
        object.spec.?os.name.orValue("") != "windows" &&
        object.spec.?nodeSelector[?"kubernetes.io/os"].orValue("") != "windows"
    - name: lacks-the-library
      expression: object.spec.?volumes.orValue([]).all(volume, volume.name != "shmspill")
    - name: is-no-copy-of-a-static-pod
      expression: '!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue()'
  variables:
    - {name: image, expression: '"YOUR-REGISTRY/shmspill:0.3.0"'}
    - {name: library, expression: '"/shmspill/libshmspill.so"'}
    # Each container, init container and sidecar, and where it is.
    - name: all
      expression: |
        object.spec.containers.transformList(i, c, {"at": dyn("/spec/containers/" + string(i)), "is": dyn(c)}) +
        object.spec.?initContainers.orValue([]).transformList(i, c,
          {"at": dyn("/spec/initContainers/" + string(i)), "is": dyn(c)})
    # The same, with the place of the container's own LD_PRELOAD in its `env`, or -1.
    - name: containers
      expression: |
        variables.all.map(c, {"at": c.at, "is": c.is,
          "own": dyn(c.is.?env.orValue([]).map(entry, string(entry.name)).lastIndexOf("LD_PRELOAD"))})
    # The init container asks for what the pod's first container asks for. So it fits the pod's LimitRange and quota,
    # needs no more of the node, and keeps the pod's QoS class.
    #
    # But in place of whole processors it asks for a thousandth of one less. The static CPU manager would reserve whole
    # ones for it, and so bind the pod to a NUMA node before any GPU is chosen.
    - name: cpu
      expression: string(dyn(object.spec.containers[0]).?resources.?requests.?cpu.orValue("0"))
    - name: resources
      expression: |
        dyn(object.spec.containers[0].?resources.orValue({})).transformMap(kind, amounts, kind != "claims",
          amounts.transformMap(name, amount, name in ["cpu", "memory", "ephemeral-storage"],
            name == "cpu" && variables.cpu.matches("^[1-9][0-9]*$") ?
              dyn(string(int(variables.cpu) * 1000 - 1) + "m") : amount))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          // The lists that are missing.
          (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}]) +
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          variables.containers.filter(c, !has(c.is.env)).map(c, JSONPatch{op: "add", path: c.at + "/env", value: []}) +
          variables.containers.filter(c, !has(c.is.volumeMounts)).map(c,
            JSONPatch{op: "add", path: c.at + "/volumeMounts", value: []}) +

          // An LD_PRELOAD with `valueFrom` gets another name. The new one, right after it, refers to that.
          variables.containers.filter(c, c.own >= 0 && has(c.is.env[c.own].valueFrom)).map(c,
            JSONPatch{op: "replace", path: c.at + "/env/" + string(c.own) + "/name", value: "LD_PRELOAD_OF_POD"}) +
          variables.containers.map(c,
            c.own < 0 ?
              JSONPatch{op: "add", path: c.at + "/env/-", value: {"name": "LD_PRELOAD", "value": variables.library}} :
            has(c.is.env[c.own].valueFrom) ?
              JSONPatch{op: "add", path: c.at + "/env/" + string(c.own + 1),
                value: {"name": "LD_PRELOAD", "value": variables.library + ":$(LD_PRELOAD_OF_POD)"}} :
              JSONPatch{op: "add", path: c.at + "/env/" + string(c.own) + "/value",
                value: variables.library + ":" + c.is.env[c.own].?value.orValue("")}) +

          variables.containers.map(c, JSONPatch{op: "add", path: c.at + "/volumeMounts/-",
            value: {"name": dyn("shmspill"), "mountPath": dyn("/shmspill"), "readOnly": dyn(true)}}) +

          // The volume and the init container of parts.yaml, which gives the reasons.
          [
            JSONPatch{op: "add", path: "/spec/volumes/-",
              value: {"name": dyn("shmspill"), "emptyDir": dyn({"medium": "Memory", "sizeLimit": "4Mi"})}},
            JSONPatch{op: "add", path: "/spec/initContainers/0", value: {
              "name": dyn("shmspill"),
              "image": dyn(variables.image),
              "resources": dyn(variables.resources),
              "volumeMounts": dyn([{"name": "shmspill", "mountPath": "/shmspill"}]),
              "securityContext": dyn({
                "runAsNonRoot": dyn(true),
                "runAsUser": dyn(65534),
                "allowPrivilegeEscalation": dyn(false),
                "readOnlyRootFilesystem": dyn(true),
                "capabilities": dyn({"drop": ["ALL"]}),
                "seccompProfile": dyn({"type": "RuntimeDefault"})
              })
            }}
          ]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: shmspill}
spec:
  policyName: shmspill
  matchResources:
    namespaceSelector:
      matchLabels: {shmspill: enabled}
