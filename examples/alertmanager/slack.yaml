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
        # A verdict can quote the job's exception. Slack would obey <!channel> in that, so its three signs are escaped.
        text: |-
          {{ range .Alerts }}{{ .Annotations.description | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}
          {{ with .Annotations.report }}Report: {{ . }}{{ end }}
          {{ end }}
