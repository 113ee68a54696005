apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  chart: {{ .Chart.Name }} {{ .Chart.Version }}
  values: {{ toJson .Values | quote }}
  kinds: "{{ range $key, $value := .Values }}{{ $key }}:{{ kindOf $value }} {{ end }}"
  {{- if .Values.capabilities }}
  capabilities: {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has "example.com/v1" }} {{ .Capabilities.APIVersions.Has "apps/v1" }}
  {{- end }}
