# The latest reading of each sensor. The record key is the sensor's id, and readings arrive out of order.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: sensorreadings
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: SENSOR.READINGS
      time: value.sensortime
      fields:
        sensorId: {latest: value.sensorid}
        sensorTime: {latest: value.sensortime}
        temperature: {latest: value.temperature}
        humidity: {latest: value.humidity}
