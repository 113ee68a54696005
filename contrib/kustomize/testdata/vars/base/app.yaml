apiVersion: v1
kind: Service
metadata: {name: db}
spec: {ports: [{port: 5432, targetPort: $(PORT)}]}
---
apiVersion: example.com/v1
kind: Service
metadata: {name: db}
spec: {hosts: [$(DB).$(NAMESPACE).svc, $(HOST)], other: $(DB)}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local, annotations: {config.kubernetes.io/local-config: "true"}}
data: {tier: gold}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {tier: $(TIER)}}
spec:
  template:
    metadata: {annotations: {settings: $(SETTINGS)}}
    spec:
      containers:
      - name: web
        image: $(HOST)/web
        args: ["--db=$(DB):$(PORT)", "$$$$(DB)", $(PORTS), $(POD_NAME)]
        env: [{name: HOST, value: $(HOST)}]
      volumes: [{name: files, nfs: {server: $(HOST), path: /}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: dump}
spec: {jobTemplate: {spec: {template: {spec: {initContainers: [{name: dump, command: [dump, $(DB)]}]}}}}}
