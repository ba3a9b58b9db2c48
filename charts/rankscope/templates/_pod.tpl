{{/* What the two roles' pods share. Each template that needs a role takes (list $ role). */}}

{{- define "rankscope.podMetadata" -}}
labels:
  {{- include "rankscope.labels" . | nindent 2 }}
{{- with (get (first .).Values (last .)).podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "rankscope.podSpec" -}}
{{- $ := first . -}}
{{- $role := last . -}}
serviceAccountName: {{ include "rankscope.name" $ }}-{{ $role }}
enableServiceLinks: false
# The images name a numeric user, so none is set here and a platform may assign its own.
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "rankscope.selector" . | nindent 8 }}
volumes:
  - name: tmp
    emptyDir: {}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get (get $.Values $role) $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "rankscope.disruptionBudget" -}}
{{- $ := first . -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "rankscope.name" $ }}-{{ last . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "rankscope.labels" . | nindent 4 }}
spec:
  # A broken or a single replica must never hold up the draining of a node.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rankscope.selector" . | nindent 6 }}
{{- end -}}

{{- define "rankscope.confinement" -}}
{{- $ := first . -}}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
{{- with (get $.Values (last .)).resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "rankscope.container" -}}
{{- $ := first . -}}
{{- $role := last . -}}
{{- $values := get $.Values $role -}}
{{- $healthPort := include "rankscope.healthPort" . -}}
name: {{ $role }}
image: {{ include "rankscope.image" (list $ "operator") | quote }}
command: [rankscope-operator, {{ $role }}]
env:
  - name: RANKSCOPE_SETTINGS
    value: {{ include "rankscope.settings" . | quote }}
  - name: RANKSCOPE_SERVICE_ACCOUNT_DIR
    value: /var/run/secrets/kubernetes.io/serviceaccount
  - name: POD_NAME
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: metadata.name}
  - name: POD_IP
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: status.podIP} # left to its default, it conflicts in server-side apply
  {{- with $values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - {name: {{ eq $role "controller" | ternary "hub" "webhook" }}, containerPort: {{ $values.port }}}
  - {name: health, containerPort: {{ $healthPort }}}
readinessProbe:
  httpGet: {path: /readyz, port: {{ $healthPort }}}
  periodSeconds: 1
  timeoutSeconds: 3
  failureThreshold: 5
livenessProbe:
  httpGet: {path: /healthz, port: {{ $healthPort }}}
  initialDelaySeconds: 30
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{ include "rankscope.confinement" . }}
{{- end -}}
