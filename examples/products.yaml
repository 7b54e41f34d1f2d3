# A database table as Debezium captures it. A delete removes the row, and so does an update that makes it inactive.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: products
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: shop.public.products
      envelope: Debezium
      where: value.active
      drop: [cost]
