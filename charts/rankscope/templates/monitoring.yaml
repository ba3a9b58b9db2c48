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
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: role
{{- end }}
{{- end }}
{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $schedule := "{{ $labels.schedule_namespace }}/{{ $labels.schedule }}" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) .labels $labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: rankscope
      rules:
        - alert: RankscopeControllerDown
          expr: absent(rankscope_runs_total)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The Rankscope controller is not scraped. If it is down, no ProfileSession or schedule runs.
        - alert: RankscopeRunsFailing
          expr: sum(increase(rankscope_runs_total{phase="Failed"}[1h])) >= 3
          labels: {severity: warning}
          annotations:
            summary: Three or more runs failed in an hour. See kubectl get prof -A -o wide.
        - alert: RankscopeWebhookSlow
          expr: histogram_quantile(0.99, sum by (le) (rate(rankscope_webhook_seconds_bucket[10m]))) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The Rankscope webhook delays new pods. Past its timeout they get no sidecar.
        - alert: RankscopeStraggler
          expr: sum(increase(rankscope_findings_total{type="Straggler"}[1h])) > 0
          labels: {severity: info}
          annotations:
            summary: A run found a straggler. kubectl get prof -A names the rank.
        - alert: RankscopeIncident
          expr: sum by (type) (increase(rankscope_incidents_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A watched job has had an incident. kubectl get profilewatch -A names the job.
        - alert: RankscopeRegression
          expr: rankscope_schedule_regression == 1
          labels: {severity: warning}
          annotations:
            summary: The job of ProfileSchedule {{ $schedule }} has become slower. Its Regression condition names the phase.
        - alert: RankscopeScheduleStalled
          expr: rankscope_schedule_stalled == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: ProfileSchedule {{ $schedule }} starts no runs. Its Stalled condition says what to change.
{{- end }}
{{- end }}
