{{- $name := include "rankscope.name" . -}}
{{- $labels := include "rankscope.labels" (list . "metrics") | fromYaml -}}
{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $schedule := "{{ $labels.schedule_namespace }}/{{ $labels.schedule }}" }}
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
        {{- /*
        An alert is about a job, and its labels never change. What a capture adds later goes into its annotations. It is
        held for five minutes, through a change of the active controller and through a trouble that comes and goes.
        With no controller, nothing is known to have ended. So an alert then keeps itself firing, until a controller has
        had two minutes to read the watches. A crash is over at once, and needs no such proof.
        */}}
        {{- $link := "{{ label `report` . }}" }}
        {{- with .reportUrlPrefix }}
        {{- $link = printf "{{ label `report` . | reReplaceAll `^[a-z0-9]+://[^/]+/` %q }}" (printf "%s/" (trimSuffix "/" . | replace "$" "$$")) }}
        {{- end }}
        {{- $culprit := "{{ with label `rank` . }}: rank {{ . }}{{ end }}{{ with label `node` . }} on node {{ . }}{{ end }}" }}
        {{- $why := "{{ with label `cause` . }}Cause: {{ . }}. {{ end }}{{ with label `reason` . }}Reason: {{ . }}. {{ end }}{{ with label `fault` . }}Fault: {{ . }}. {{ end }}" }}
        {{- $next := "For the verdict and the line of code, run: kubectl rankscope top -n {{ $labels.namespace }}" }}
        {{- range $type, $about := dict
          "Slowdown" (list "warning" "has become slower")
          "Straggler" (list "warning" "waits for a straggler")
          "DeviceFault" (list "warning" "has a faulty GPU")
          "MemoryGrowth" (list "warning" "grows towards a limit of memory or files")
          "WastedSteps" (list "critical" "steps, but learns nothing")
          "Hang" (list "critical" "hangs")
          "Crash" (list "critical" "has crashed")
        }}
        {{- $own := printf "rankscope_incident_info{type=%q,namespace=%%[1]q,kind=%%[2]q,workload=%%[3]q}" $type }}
        {{- $latest := printf "{{ range printf `topk(1, %s) or on() topk(1, last_over_time(%s[5m]))` $labels.namespace $labels.kind $labels.workload | query }}" $own $own }}
        - alert: Rankscope{{ $type }}
          expr: >-
            max by (namespace, kind, workload) (max_over_time(rankscope_incident_info{type="{{ $type }}"}[5m]))
            {{- if ne $type "Crash" }}
            or max by (namespace, kind, workload) (ALERTS{alertname="Rankscope{{ $type }}"})
            unless on() (rankscope_controller_active == 1 and on() rankscope_controller_active offset 2m == 1)
            {{- end }}
          labels: {severity: {{ first $about }}}
          annotations:
            summary: {{ printf "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.workload }} %s%s%s{{ end }}." (last $about) $latest $culprit | quote }}
            description: {{ printf "%s%s{{ end }}%s" $latest $why $next | quote }}
            report: {{ printf "%s%s{{ end }}" $latest $link | quote }}
            {{- range list "rank" "pod" "node" "session" }}
            {{ . }}: {{ printf "%s{{ label `%s` . }}{{ end }}" $latest . | quote }}
            {{- end }}
        {{- end }}
        - alert: RankscopeControllerDown
          expr: absent(rankscope_controller_active == 1)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: No active Rankscope controller is scraped. If there is none, no job is watched or captured.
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
