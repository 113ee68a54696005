apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: &labels
      app: web
  template:
    metadata:
      labels: *labels
    spec:
      containers:
      - name: web
        image: shop/web:1
        envFrom:
        - configMapRef:
            name: settings
        - secretRef:
            name: login
      volumes:
      - name: login
        secret:
          secretName: login
          defaultMode: 0440
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
  - port: 80
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: debug
