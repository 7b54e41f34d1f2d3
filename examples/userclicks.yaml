# Counts each user's clicks, and publishes the count as Java's LongSerializer would. The record key is the user.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: userclicks
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: clicks
      valueFormat: String
      fields:
        clicks: {count: {}}
  outputs:
    - topic: clicks-per-user
      value: value.clicks
      valueFormat: Int64
