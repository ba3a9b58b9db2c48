{{- /* The right to add ephemeral containers is granted only together with the policy that guards it. */}}
{{- if and .Values.pyspy.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s-pyspy" (include "rankscope.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  failurePolicy: Fail
  matchConstraints: # with its defaults spelled out, or server-side apply sees a change each time
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [rankscope.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [profilesessions, profileschedules, profilewatches]
        scope: "*"
  variables:
    - name: spec
      expression: "has(object.spec.template) ? object.spec.template.spec : object.spec"
    - name: right
      expression: "authorizer.group('').resource('pods').subresource('ephemeralcontainers').namespace(request.namespace)"
  validations:
    - expression: >-
        !has(variables.spec.collectors) || !has(variables.spec.collectors.pyspy)
        || (oldObject != null && oldObject.spec == object.spec)
        || variables.right.check('patch').allowed() || variables.right.check('update').allowed()
      reason: Forbidden
      message: >-
        collectors.pyspy adds a container with SYS_PTRACE to pods, so it needs the right to patch
        pods/ephemeralcontainers in this namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
