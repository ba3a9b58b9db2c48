{{- $name := include "rankscope.name" . -}}
{{- $role := list . "webhook" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" $role | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" $role | nindent 4 }}
spec:
  selector:
    {{- include "rankscope.selector" $role | nindent 4 }}
  ports:
    - name: https-webhook
      port: {{ .Values.webhook.port }}
      targetPort: {{ .Values.webhook.port }}
---
{{ include "rankscope.disruptionBudget" $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" $role | nindent 4 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    type: RollingUpdate
    {{- if .Values.webhook.hostNetwork }}
    # A node has room for one pod with these ports, and there may be no spare node.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "rankscope.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "rankscope.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "rankscope.podSpec" $role | nindent 6 }}
      {{- if .Values.webhook.hostNetwork }}
      {{- if eq (int .Values.webhook.port) 10250 }}
      {{- fail "webhook.hostNetwork needs another webhook.port, such as 9443: on a node, the kubelet has 10250" }}
      {{- end }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      initContainers:
        # A sidecar that cannot start blocks its pod, so nothing is injected until its image has run here.
        - name: check-sidecar
          image: {{ include "rankscope.image" (list . "sidecar") | quote }}
          command: [rankscope-sidecar, --check]
          {{- include "rankscope.confinement" $role | nindent 10 }}
        # The same holds for the init container that installs the probe.
        - name: check-probe
          image: {{ include "rankscope.image" (list . "sidecar") | quote }}
          command: [rankscope-sidecar, --install-probe, /tmp]
          {{- include "rankscope.confinement" $role | nindent 10 }}
      containers:
        - {{ include "rankscope.container" $role | indent 10 | trim }}
          # Serves on while the API server learns that this pod is going: a missed call is a pod left uninjected.
          lifecycle:
            preStop:
              exec: {command: [sleep, "3"]}
