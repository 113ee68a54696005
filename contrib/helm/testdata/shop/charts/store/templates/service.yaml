apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}
  labels:
    tier: {{ .Values.global.tier }}
spec:
  ports:
    - port: {{ .Values.service.port }}
      name: {{ .Values.service.name | default "unnamed" }}
