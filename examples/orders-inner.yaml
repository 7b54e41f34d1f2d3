# An inner join: a row only for an order that has been both placed and cancelled.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: orders-inner
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: ORDERS.NEW
      key: value.id
      time: value.ordertime
      required: true
      fields:
        customerId: {latest: value.customerid}
        total: {latest: value.price * value.quantity}
    - topic: CANCELLATIONS
      key: value.orderid
      time: value.canceltime
      required: true
      fields:
        reason: {latest: value.reason}
  computed:
    status: 'has(value.reason) ? "cancelled" : "open"'
