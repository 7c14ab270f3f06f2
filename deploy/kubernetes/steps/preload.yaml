# Gives each container the mount, and the library in front of its LD_PRELOAD.
#
# Replacements rather than patches: they need no container's name. A name in brackets is a regular expression, so ^ and
# $ keep it from matching longer names. Where nothing matches, `create` adds an item with the expression for its name,
# and repeats that for ever unless the item then matches: `|^\^` sees to that.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: preload}
replacements:
  # A placeholder at the end of the init containers, so that every pod has the list. deliver.yaml removes it.
  - source: {kind: Parts, name: shmspill, fieldPath: metadata.name}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.initContainers.[name=^\^].name'
        options: {create: true}
  - source: {kind: Parts, name: shmspill, fieldPath: mount}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.volumeMounts.[name=^shmspill$|^\^]'
          - 'shmspill.pods.*.initContainers.*.volumeMounts.[name=^shmspill$|^\^]'
        options: {create: true}
  # A variable with a `value` stays in its place, so that later ones can refer to it.
  - source: {kind: Parts, name: shmspill, fieldPath: library}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.env.[name=^LD_PRELOAD$|^\^].value'
          - 'shmspill.pods.*.initContainers.*.env.[name=^LD_PRELOAD$|^\^].value'
        options: {create: true, delimiter: ":", index: -1}
  # A container without the variable has just got an item, named by the expression.
  - source: {kind: Parts, name: shmspill, fieldPath: onlyPreload}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.env.[name=^\^]'
          - 'shmspill.pods.*.initContainers.*.env.[name=^\^]'
  # One with `valueFrom` now has the bare prefix for a value, in quotes. It gets another name, and loses that value.
  - source: {kind: Parts, name: shmspill, fieldPath: ownName}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.env.[value=^\W/shmspill/libshmspill.so:\W$].name'
          - 'shmspill.pods.*.initContainers.*.env.[value=^\W/shmspill/libshmspill.so:\W$].name'
  - source: {kind: Parts, name: shmspill, fieldPath: nothing}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.env.[value=^\W/shmspill/libshmspill.so:\W$].value'
          - 'shmspill.pods.*.initContainers.*.env.[value=^\W/shmspill/libshmspill.so:\W$].value'
  # Only those containers now lack LD_PRELOAD. This adds an item whose name starts `LD_PRELOAD|` to them, and changes
  # no other. The item then becomes a variable that refers to the renamed one.
  - source: {kind: Parts, name: shmspill, fieldPath: joinedPreload.name}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.env.[name=^LD_PRELOAD$|^\^].name'
          - 'shmspill.pods.*.initContainers.*.env.[name=^LD_PRELOAD$|^\^].name'
        options: {create: true, delimiter: "|", index: 0}
  - source: {kind: Parts, name: shmspill, fieldPath: joinedPreload}
    targets:
      - select: {annotationSelector: shmspill=taken}
        fieldPaths:
          - 'shmspill.pods.*.containers.*.env.[name=^LD_PRELOAD\|]'
          - 'shmspill.pods.*.initContainers.*.env.[name=^LD_PRELOAD\|]'
