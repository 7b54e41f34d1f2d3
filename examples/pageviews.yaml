# Passes on the page views of valid users, and stores nothing.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: pageviews
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: page-views
      where: value.userId != "invalid-user"
      forward:
        - topic: valid-page-views
      store: false
