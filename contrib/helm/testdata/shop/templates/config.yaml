apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-web
data:
  greeting: {{ tpl .Values.greeting . | quote }}
  release: {{ toJson .Release | quote }}
  cluster: {{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.APIVersions.Has "apps/v1" }}
  baskets: {{ .Capabilities.APIVersions.Has "shop.example.com/v1/Basket" | quote }}
  lookup: {{ lookup "v1" "Secret" .Release.Namespace "absent" | toJson | quote }}
  values: {{ omit .Values "password" | toJson | quote }}
  {{- range $key, $value := .Values.settings }}
  {{ $key }}: {{ $value | quote }}
  {{- end }}
  {{- (.Files.Glob "files/*").AsConfig | nindent 2 }}
