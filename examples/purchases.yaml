# Masks each purchase's card number, then publishes it three ways. The row is each customer's last purchase.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: purchases
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: transactions
      set:
        cardNumber: '"xxxx-xxxx-xxxx-" + value.cardNumber.substring(size(value.cardNumber) - 4)'
      drop: [securityCode]
      forward:
        - topic: purchases
        - topic: rewards
          key: value.customerId
          value: '{"customerId": value.customerId, "amount": value.price * value.quantity}'
        - topic: patterns
          value: '{"zipCode": value.zipCode, "item": value.item}'
      key: value.customerId
      time: value.purchasedAt
