# Every deprecated field, each arranged so that running it at another time changes the result.
bases:
- ../base
components:
- ../component
namespace: old
namePrefix: old-
commonLabels:
  era: old
imageTags:
- name: shop/other
  newTag: "3"
replicas:
- name: web
  count: 4
patchesStrategicMerge:
- merge.yaml
- |
  apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: debug
  $patch: delete
patches:
- target:
    kind: Deployment
  patch: '[{"op": "replace", "path": "/spec/minReadySeconds", "value": 2}]'
patchesJson6902:
- target:
    group: apps
    version: v1
    kind: Deployment
    name: web
  path: operations.yaml
