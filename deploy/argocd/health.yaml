# Teaches Argo CD the health of an InferenceModel and a ModelPool:
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.npuserve.io_InferenceModel: &health |
    local current = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.observedGeneration == obj.metadata.generation then
        current[condition.type] = condition
      end
    end
    local ready, stalled = current.Ready, current.Stalled
    if stalled and stalled.status == "True" then
      return {status = "Degraded", message = stalled.message}
    end
    if ready and ready.status == "True" then
      return {status = "Healthy", message = ready.message}
    end
    return {status = "Progressing", message = ready and ready.message or "Waiting for the operator"}
  resource.customizations.health.npuserve.io_ModelPool: *health
