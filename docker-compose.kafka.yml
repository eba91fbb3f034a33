# A broker at 127.0.0.1:9092, and `stream-app up` with two workers and its map at http://127.0.0.1:8080/:
#   STREAM_APP_TOKEN=... docker compose -f docker-compose.kafka.yml up --build
# This file passes `docker compose config`, but it has never been run.
name: stream-app

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1 # With no replica, only a sync makes a record outlive a power cut.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 5s
      timeout: 10s
      retries: 20

  stream-app:
    build: .
    command: [up, --workers, "2"]
    ports:
      - 127.0.0.1:8080:8080
    environment:
      STREAM_APP_BROKERS: kafka:19092
      STREAM_APP_TOKEN: ${STREAM_APP_TOKEN:?Set STREAM_APP_TOKEN, which the map and the API will ask for}
    volumes:
      - data:/data # The archive, and stream-app.toml if you add one.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 1m
    init: true
    restart: unless-stopped
    stop_grace_period: 2m
    depends_on:
      kafka:
        condition: service_healthy

volumes:
  kafka:
  data:
