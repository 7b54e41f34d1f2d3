# Kafka and Redis for the cluster tests. The build's context is the directory of Kafka's jars.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends default-jre-headless redis-server \
 && apt-get clean
COPY *.jar /opt/kafka/
