# Teaches Argo CD the health of Rankscope's kinds. Merge it, since applying it could remove your other settings:
#   kubectl patch configmap argocd-cm -n argocd --type=merge --patch-file health-patch.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.rankscope.dev_ProfileSession: |
    local status = obj.status
    if status == nil or status.phase == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the Rankscope controller to take up this spec."}
    end
    local ends = {Succeeded = "Healthy", PartiallySucceeded = "Degraded", Failed = "Degraded"}
    local health = {status = ends[status.phase] or "Progressing", message = status.phase}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" then
        health.message = condition.message
      end
    end
    return health
  # A Regression is news about the job, and leaves the schedule healthy.
  resource.customizations.health.rankscope.dev_ProfileSchedule: |
    local status = obj.status
    if status ~= nil and status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          local health = {Scheduled = "Healthy", Suspended = "Suspended"}
          return {status = health[condition.reason] or "Degraded", message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for the Rankscope controller to take up this spec."}
  # So is an incident, and the watch stays healthy.
  resource.customizations.health.rankscope.dev_ProfileWatch: |
    local status = obj.status
    if status ~= nil and status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          return {status = condition.status == "True" and "Healthy" or "Degraded", message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for the Rankscope controller to take up this spec."}
