{{- $name := include "rankscope.name" . -}}
{{- $labels := include "rankscope.labels" (list . "metrics") | fromYaml -}}
{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  clusterIP: None
  # The pods of both roles.
  selector:
    {{- pick $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" | toYaml | nindent 4 }}
  ports:
    - name: http-metrics
      port: 8081
      targetPort: health
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) .labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "rankscope.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: http-metrics
      path: /metrics
      interval: {{ .interval }}
      honorLabels: true # a job's series keep the job's namespace
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: role
          action: replace # the CRD's default, which Argo CD would show as drift
{{- end }}
{{- end }}
{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.labels | default dict) $labels | toYaml | nindent 4 }}
data:
  rankscope.json: {{ $.Files.Get "dashboards/rankscope.json" | quote }}
{{- end }}
{{- end }}
