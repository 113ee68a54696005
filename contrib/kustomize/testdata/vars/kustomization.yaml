resources: [base]
namePrefix: live-
namespace: shop
configMapGenerator:
- {name: settings, behavior: merge, literals: [host=live.example]}
patches:
- target: {kind: Service}
  patch: '[{"op": "add", "path": "/metadata/annotations", "value": {"note": "$(SETTINGS)"}}]'
vars:
- {name: NAMESPACE, objref: {apiVersion: v1, kind: Service, name: base-db, namespace: shop}, fieldref: {fieldPath: metadata.namespace}}
