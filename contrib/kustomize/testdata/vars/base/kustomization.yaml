resources: [app.yaml]
namePrefix: base-
configurations: [fields.yaml]
configMapGenerator:
- {name: settings, literals: [host=base.example]}
vars:
- {name: DB, objref: {apiVersion: v1, kind: Service, name: db}}
- {name: PORT, objref: {apiVersion: v1, kind: Service, name: db}, fieldref: {fieldPath: "spec.ports[0].port"}}
- {name: PORTS, objref: {apiVersion: v1, kind: Service, name: db}, fieldref: {fieldPath: spec.ports}}
- {name: SETTINGS, objref: {apiVersion: v1, kind: ConfigMap, name: settings}}
- {name: HOST, objref: {apiVersion: v1, kind: ConfigMap, name: settings}, fieldref: {fieldPath: data.host}}
- {name: TIER, objref: {apiVersion: v1, kind: ConfigMap, name: local}, fieldref: {fieldPath: data.tier}}
- {name: UNUSED, objref: {apiVersion: apps/v1, kind: Deployment, name: web}}
