# An outer join: a row for each order id that either topic has named.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: orders-outer
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: ORDERS.NEW
      key: value.id
      time: value.ordertime
      fields:
        customerId: {latest: value.customerid}
        total: {latest: value.price * value.quantity}
    - topic: CANCELLATIONS
      key: value.orderid
      time: value.canceltime
      fields:
        reason: {latest: value.reason}
  computed:
    status: 'has(value.reason) ? "cancelled" : "open"'
