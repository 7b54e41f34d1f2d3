# The latest badge-in at each door. The record key is not the door, so the key comes from the value.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: badgeins
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: DOOR.BADGEIN
      key: value.door
      time: value.badgetime
      fields:
        doorId: {latest: value.door}
        employee: {latest: value.employee}
        badgeTime: {latest: value.badgetime}
        recordId: {latest: value.recordid}
