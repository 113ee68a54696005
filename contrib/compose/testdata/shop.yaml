# What shop/compose.yaml must become, in the release "shop".
apiVersion: v1
kind: Service
metadata: {name: db, labels: &l {app.kubernetes.io/name: db, app.kubernetes.io/instance: shop}}
spec: {clusterIP: None, publishNotReadyAddresses: true, selector: *l}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: db-data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Secret
metadata: {name: db-password}
data: {db_password: c2FtcGxl}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: db
  labels: &l {app.kubernetes.io/name: db, app.kubernetes.io/instance: shop}
  annotations: {davit.dev/restart-on-config: "true"}
spec:
  replicas: 1
  selector: {matchLabels: *l}
  strategy: {type: Recreate}
  template:
    metadata: {labels: *l}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
      - name: db
        image: postgres:17
        readinessProbe: {exec: {command: [/bin/sh, -c, pg_isready]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 5}
        volumeMounts:
        - {name: volume-0, mountPath: /var/lib/postgresql/data}
        - {name: volume-1, mountPath: /run/secrets/db_password, subPath: db_password, readOnly: true}
      volumes:
      - {name: volume-0, persistentVolumeClaim: {claimName: db-data}}
      - {name: volume-1, secret: {secretName: db-password, items: [{key: db_password, path: db_password}]}}
---
apiVersion: v1
kind: Service
metadata: {name: migrate, labels: &l {app.kubernetes.io/name: migrate, app.kubernetes.io/instance: shop}}
spec: {clusterIP: None, publishNotReadyAddresses: true, selector: *l}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Service
  metadata: {name: web, labels: &l {app.kubernetes.io/name: web, app.kubernetes.io/instance: shop}}
  spec: &spec
    clusterIP: None
    publishNotReadyAddresses: true
    selector: *l
    ports:
    - {name: tcp-80, port: 80, targetPort: 80, protocol: TCP}
    - &dns {name: udp-53, port: 53, targetPort: 53, protocol: UDP}
- {apiVersion: v1, kind: Service, metadata: {name: front, labels: *l}, spec: *spec}
- apiVersion: v1
  kind: Service
  metadata: {name: web-published, labels: *l}
  spec: {type: ClusterIP, selector: *l, ports: [{name: tcp-8080, port: 8080, targetPort: 80, protocol: TCP}, *dns]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plan}
data: {plan: version 1.10}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, labels: &l {app.kubernetes.io/name: migrate, app.kubernetes.io/instance: shop}}
spec:
  backoffLimit: 0
  completions: 1
  parallelism: 1
  template:
    metadata: {labels: *l}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      restartPolicy: Never
      containers:
      - {name: migrate, image: "shop/migrate:1.10", volumeMounts: [{name: volume-0, mountPath: /plan, subPath: plan, readOnly: true}]}
      volumes:
      - {name: volume-0, configMap: {name: plan, items: [{key: plan, path: plan}]}}
---
apiVersion: v1
kind: Secret
metadata: {name: web-env, labels: {app.kubernetes.io/name: web, app.kubernetes.io/instance: shop}}
data: {TOKEN: Zm9yLTEuMTA=}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bind-site}
data: {css-main-css-f131fc9d: "h1 {}\n", index.html: "<h1>Shop</h1>\n"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: &l {app.kubernetes.io/name: web, app.kubernetes.io/instance: shop}
  annotations: {davit.dev/restart-on-config: "true"}
spec:
  replicas: 2
  selector: {matchLabels: *l}
  template:
    metadata: {labels: *l, annotations: {example.com/rule: "Host(`shop`)"}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
      - name: web
        image: shop/web:1.10
        command: [serve]
        args: [--price, $$(cost)]
        env: [{name: DB, value: "db:5432"}, {name: TAG, value: "1.10"}]
        envFrom: [{secretRef: {name: web-env}}]
        ports: [{containerPort: 80, protocol: TCP}, {containerPort: 53, protocol: UDP}]
        resources: {limits: {cpu: 100m, memory: 64Mi}, requests: {cpu: "0", memory: "0"}}
        securityContext: {runAsUser: 1000, runAsGroup: 2000, readOnlyRootFilesystem: true, capabilities: {drop: [NET_RAW]}}
        volumeMounts: [{name: volume-0, mountPath: /srv, readOnly: true}, {name: volume-1, mountPath: /tmp}]
      volumes:
      - name: volume-0
        configMap: {name: bind-site, items: [{key: css-main-css-f131fc9d, path: css/main.css}, {key: index.html, path: index.html}]}
      - {name: volume-1, emptyDir: {medium: Memory}}
