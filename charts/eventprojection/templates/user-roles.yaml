apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "eventprojection.clusterName" . }}:view
  labels:
    {{- include "eventprojection.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [eventprojection.dev]
    resources: [eventprojections, eventprojections/status, eventprojections/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "eventprojection.clusterName" . }}:edit
  labels:
    {{- include "eventprojection.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [eventprojection.dev]
    resources: [eventprojections, eventprojections/scale]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
