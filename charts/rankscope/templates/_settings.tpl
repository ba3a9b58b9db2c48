{{/* Takes (list $ role). */}}
{{- define "rankscope.healthPort" -}}
{{- (get (first .).Values (last .)).healthPort | default 8081 -}}
{{- end -}}

{{/* RANKSCOPE_SETTINGS: the model in rankscope_operator/settings.py. Takes (list $ role). */}}
{{- define "rankscope.settings" -}}
{{- $healthPort := include "rankscope.healthPort" . | int -}}
{{- with first . -}}
{{- $name := include "rankscope.name" . -}}
{{- $sidecar := dict
  "image" (include "rankscope.image" (list . "sidecar"))
  "pullPolicy" .Values.image.pullPolicy
  "pullSecrets" .Values.sidecar.pullSecrets
  "runAsUser" .Values.sidecar.runAsUser
-}}
{{- range $kind, $amounts := .Values.sidecar.resources -}}
{{- $_ := set $sidecar $kind (dict "cpu" (toJson $amounts.cpu | trimAll "\"") "memory" (toJson $amounts.memory | trimAll "\"")) -}}
{{- end -}}
{{- dict
  "namespace" .Release.Namespace
  "hubService" (printf "%s-hub" $name)
  "hubPort" .Values.controller.port
  "webhookService" (printf "%s-webhook" $name)
  "webhookPort" .Values.webhook.port
  "healthPort" $healthPort
  "webhookConfiguration" $name
  "tlsSecret" (printf "%s-tls" $name)
  "lease" (printf "%s-controller" $name)
  "controllerSelector" (include "rankscope.selector" (list . "controller") | replace ": " "=" | replace "\"" "" | replace "\n" ",")
  "limits" (.Values.limits | default dict)
  "price" (.Values.price | default (dict "gpuHour" 0))
  "certificateLifetimeSeconds" .Values.certificateLifetimeSeconds
  "uploadPatienceSeconds" .Values.uploadPatienceSeconds
  "destination" .Values.destination
  "allowedEndpoints" .Values.allowedEndpoints
  "sidecar" $sidecar
  "injection" (pick .Values.injection "guard" "kinetoStart" "kinetoInitDelaySeconds" "teardownCupti")
  "dcgmExporter" .Values.dcgmExporter
  | toJson
-}}
{{- end -}}
{{- end -}}
