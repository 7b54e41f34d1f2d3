-- Argo CD's health check for an EventProjection. docs/kubernetes.md shows how to install it.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Waiting for the operator"}
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local stalled, reconciling = conditions.Stalled or {}, conditions.Reconciling or {}

if stalled.status == "True" then
  return {status = "Degraded", message = stalled.message}
elseif reconciling.status ~= "False" then
  return {status = "Progressing", message = reconciling.message}
elseif reconciling.reason == "Suspended" or reconciling.reason == "ScaledToZero" then
  return {status = "Suspended", message = reconciling.message}
end
return {status = "Healthy", message = reconciling.message}
