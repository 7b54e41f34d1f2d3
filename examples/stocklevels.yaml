# The stock of each product in each warehouse, from movements that are sometimes sent twice.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: stocklevels
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: STOCK.MOVEMENT
      key: '[value.warehouse, value.product]'
      time: value.updatetime
      dedupe:
        by: value.movementid
        within: 1h
      fields:
        quantity: {sum: value.quantity}
        movements: {count: {}}
        lastChanges: {recent: value.quantity, limit: 2}
