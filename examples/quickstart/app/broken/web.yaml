apiVersion: v1
kind: ConfigMap
metadata:
  name: page
data:
  index.html: Hello from version 3
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      # A real kubelet refuses the image below. This has the simulated one do the same.
      annotations: {sim.test/behave: sim.test/INVALID}
    spec:
      containers:
        - name: nginx
          image: Nginx:1.29-alpine # the mistake: an image's name must be in lower case
          volumeMounts: [{name: page, mountPath: /usr/share/nginx/html}]
      volumes:
        - name: page
          configMap: {name: page}
