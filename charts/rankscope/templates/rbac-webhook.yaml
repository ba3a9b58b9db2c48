{{ include "rankscope.grant" (dict "root" . "role" "webhook") }}
rules:
  {{- include "rankscope.sharedClusterRules" . | nindent 2 }}
  # Fit the sidecar's resources to a namespace's limits and quotas, which would otherwise refuse the pod.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
---
{{ include "rankscope.grant" (dict "root" . "role" "webhook" "namespace" .Release.Namespace) }}
rules:
  {{- include "rankscope.sharedNamespaceRules" . | nindent 2 }}
  # Give sidecars the controller's address, for pods that cannot resolve Service names.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ include "rankscope.name" . }}-hub]
    verbs: [get]
