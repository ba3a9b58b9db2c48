{{- $name := include "rankscope.name" . -}}
{{- $role := list . "controller" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" $role | nindent 4 }}
  {{- with .Values.controller.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-hub
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" $role | nindent 4 }}
spec:
  selector:
    {{- include "rankscope.selector" $role | nindent 4 }}
    # The controller that holds the Lease moves this label to its own pod.
    rankscope.dev/active: "true"
  ports:
    - name: tls-hub
      port: {{ .Values.controller.port }}
      targetPort: {{ .Values.controller.port }}
---
{{ include "rankscope.disruptionBudget" $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" $role | nindent 4 }}
spec:
  replicas: {{ hasKey .Values.controller "replicas" | ternary .Values.controller.replicas 2 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "rankscope.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "rankscope.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "rankscope.podSpec" $role | nindent 6 }}
      containers:
        - {{ include "rankscope.container" $role | indent 10 | trim }}
