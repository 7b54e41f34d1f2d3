# A left join: a row for each order, with its cancellation if there is one.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: orders-left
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
      fields:
        reason: {latest: value.reason}
  computed:
    status: 'has(value.reason) ? "cancelled" : "open"'
