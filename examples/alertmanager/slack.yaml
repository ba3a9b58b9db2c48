# Alertmanager's configuration, or the part to add to yours: one Slack message for each job and kind of trouble.
route:
  receiver: rankscope-slack
  group_by: [alertname, namespace, workload]
  group_wait: 10s
  repeat_interval: 12h
receivers:
  - name: rankscope-slack
    slack_configs:
      - api_url_file: /etc/alertmanager/secrets/slack/url # the URL of an incoming webhook
        send_resolved: true
        title: '[{{ .Status }}] {{ range .Alerts }}{{ .Annotations.summary }}{{ end }}'
        text: |-
          {{ range .Alerts }}{{ .Annotations.description }}
          {{ with .Annotations.report }}Report: {{ . }}{{ end }}
          {{ end }}
