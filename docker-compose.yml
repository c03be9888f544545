# One node each of Apache Kafka (127.0.0.1:9092), Mosquitto (1883) and RabbitMQ
# (5672), for trials and tests. Name a service to start only that one.
#
#   docker compose up -d --wait kafka
#   go run ./cmd/mulligan demo --brokers 127.0.0.1:9092
#   MULLIGAN_KAFKA_BROKERS=127.0.0.1:9092 go test ./integration_test
services:
  kafka:
    image: apache/kafka:4.1.0
    ports:
      - "127.0.0.1:9092:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]
      interval: 5s
      timeout: 15s
      retries: 12

  mosquitto:
    image: eclipse-mosquitto:2.0
    ports:
      - "127.0.0.1:1883:1883"
    configs:
      - source: mosquitto
        target: /mosquitto/config/mosquitto.conf
    healthcheck:
      test: [CMD, mosquitto_pub, -t, health, -n, -q, "1"]
      interval: 5s
      retries: 12

  rabbitmq:
    image: rabbitmq:4.2
    ports:
      - "127.0.0.1:5672:5672"
    healthcheck:
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      timeout: 15s
      retries: 12

configs:
  mosquitto:
    content: |
      listener 1883
      allow_anonymous true
      persistence true
      persistence_location /mosquitto/data/
      # Past this, a session's messages are dropped with no word to anyone.
      max_queued_messages 1000000
