{{ include "rankscope.grant" (dict "root" . "role" "controller") }}
rules:
  {{- include "rankscope.sharedClusterRules" . | nindent 2 }}
  # Read a ProfileSession afresh and write its status. The spec is never changed.
  - apiGroups: [rankscope.dev]
    resources: [profilesessions]
    verbs: [get]
  - apiGroups: [rankscope.dev]
    resources: [profilesessions/status]
    verbs: [patch]
  # Follow ProfileSchedules and ProfileWatches, and write their status.
  - apiGroups: [rankscope.dev]
    resources: [profileschedules, profilewatches]
    verbs: [get, list, watch]
  - apiGroups: [rankscope.dev]
    resources: [profileschedules/status, profilewatches/status]
    verbs: [patch]
  # Start their runs, and prune their history.
  - apiGroups: [rankscope.dev]
    resources: [profilesessions]
    verbs: [create, delete]
  # Tell each run's story in Events, and find the quota or the queue that keeps a job from having pods.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
  # Find a target's pods, and tell which job a sidecar belongs to. They are watched where a run waits, where there are many, and once they have failed.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if .Values.podLogs.enabled }}
  # Store the last lines of the rank that a watch blames for a crash or a hang.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
  {{- if and .Values.pyspy.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
  # Add py-spy's container. The policy in pyspy.yaml keeps tenants from borrowing this right.
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers]
    verbs: [patch]
  {{- end }}
  # Learn which pod a sidecar's token belongs to.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # Read a workload's size, which is how many pods to wait for.
  - apiGroups: [batch, batch.volcano.sh]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs]
    verbs: [get]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
  - apiGroups: [sagemaker.amazonaws.com]
    resources: [hyperpodpytorchjobs]
    verbs: [get]
  {{- if not .Values.secretNamespaces }}
  # Read the keys that a ProfileSession names in its own namespace. secretNamespaces narrows this.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
---
{{ include "rankscope.grant" (dict "root" . "role" "controller" "namespace" .Release.Namespace) }}
rules:
  {{- include "rankscope.sharedNamespaceRules" . | nindent 2 }}
  # Hold the Lease. RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "rankscope.name" . }}-controller]
    verbs: [get, update]
  # Move the label that the Service selects to the active controller's pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Give py-spy's container the address of the controller's Service.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ include "rankscope.name" . }}-hub]
    verbs: [get]
  {{- with .Values.destination.secretName }}
  # Read the default destination's keys.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [get]
  {{- end }}
{{- range .Values.secretNamespaces }}
---
{{ include "rankscope.grant" (dict "root" $ "role" "controller" "namespace" . "suffix" "-secrets") }}
rules:
  # Read the keys that a ProfileSession of this namespace names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
{{- end }}
