"""The EventProjection resource as typed models: the one source of the CRD and the reference page. No clients."""
