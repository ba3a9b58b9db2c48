{{/* The prefix of every object's name, short enough for the longest suffix to fit in 63 characters. */}}
{{- define "rankscope.name" -}}
{{- ternary .Release.Name (printf "%s-rankscope" .Release.Name) (contains "rankscope" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "rankscope.selector" -}}
app.kubernetes.io/name: rankscope
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "rankscope.labels" -}}
{{- $ := first . -}}
{{ include "rankscope.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end -}}

{{/* Takes (list $ "operator") or (list $ "sidecar"). */}}
{{- define "rankscope.image" -}}
{{- $ := first . -}}
{{- $image := get $.Values.image (last .) -}}
{{- $registry := required "image.registry is required: build and push the two images (docs/start/install.md), then pass --set image.registry=HOST/PATH" $.Values.image.registry -}}
{{ trimSuffix "/" $registry }}/{{ $image.repository }}:{{ $image.tag | default $.Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end -}}
