apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:VERSION
          readinessProbe:
            httpGet: {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web-answers
  annotations:
    davit.dev/hook: test
spec:
  restartPolicy: Never
  containers:
    - name: get
      image: busybox:1.37
      command: [wget, -q, -O, /dev/null, http://web]
