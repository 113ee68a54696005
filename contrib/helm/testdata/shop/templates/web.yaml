apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "helpers.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "helpers.labels" . | nindent 8 }}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
          {{- if gt .Values.replicas 1.0 }}
          args: [--clustered]
          {{- end }}
---
{{- /* The separator is glued to the next line, which Helm forgives. */ -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-web
  annotations:
    helm.sh/resource-policy: keep
data:
  password: {{ .Values.password | b64enc }}
