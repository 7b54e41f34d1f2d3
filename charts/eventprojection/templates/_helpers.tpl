{{- define "eventprojection.name" -}}
{{- $prefix := ternary .Release.Name (printf "%s-eventprojection" .Release.Name) (contains "eventprojection" .Release.Name) -}}
{{- $prefix | trunc 54 | trimSuffix "-" }}-operator
{{- end }}

{{/* Releases of one name in two namespaces must not share a cluster-wide object. */}}
{{- define "eventprojection.clusterName" -}}
{{ include "eventprojection.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "eventprojection.selector" -}}
app.kubernetes.io/name: eventprojection-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "eventprojection.labels" -}}
{{ include "eventprojection.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end }}

{{- define "eventprojection.metadata" -}}
name: {{ include "eventprojection.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "eventprojection.labels" . | nindent 2 }}
{{- end }}

{{- define "eventprojection.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}
