{{- /* Kubernetes folds view into edit, and edit into admin. Nobody but the controller writes a status. */}}
{{- if .Values.rbac.aggregate }}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rankscope.name" $ }}-{{ $role }}
  labels:
    {{- include "rankscope.labels" (list $ "users") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [rankscope.dev]
    resources: [profilesessions, profileschedules, profilewatches]
    verbs: {{ toJson $verbs }}
{{- end }}
{{- end }}
