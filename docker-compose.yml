# Kafka, a Flink session cluster, a feeder and the job: `docker compose up --build`.
# The web interface is at http://127.0.0.1:8081. See docs/operations.md.
name: driftgrid

x-driftgrid: &driftgrid
  build: .
  image: driftgrid:local
  volumes: [data:/data]

x-taskmanager: &taskmanager
  <<: *driftgrid
  restart: unless-stopped
  depends_on: [jobmanager]
  command:
    - taskmanager.sh
    - start-foreground
    - -Djobmanager.rpc.address=jobmanager
    - -Dtaskmanager.bind-host=0.0.0.0
    - -Dmetrics.reporter.prometheus.factory.class=org.apache.flink.metrics.prometheus.PrometheusReporterFactory
    - -Dmetrics.reporter.prometheus.port=9249

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    volumes: [kafka:/var/lib/kafka/data]
    ports: ["127.0.0.1:9094:9094"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      retries: 12

  jobmanager:
    <<: *driftgrid
    restart: unless-stopped
    ports: ["127.0.0.1:8081:8081"]
    command:
      - jobmanager.sh
      - start-foreground
      - -D  # apart, or the script would take the setting for a host name
      - jobmanager.rpc.address=jobmanager
      - -Djobmanager.bind-host=0.0.0.0
      - -Drest.address=jobmanager
      - -Drest.bind-address=0.0.0.0

  taskmanager-1:
    <<: *taskmanager
    ports: ["127.0.0.1:9249:9249"]

  taskmanager-2:
    <<: *taskmanager
    ports: ["127.0.0.1:9250:9249"]

  feeder:
    <<: *driftgrid
    restart: unless-stopped
    depends_on:
      kafka: {condition: service_healthy}
    command: [driftgrid, feed, "kafka://kafka:9092/points", --create, "clusters,events"]

  job:
    <<: *driftgrid
    # It starts again until the topics and slots are there, and after a crash it resumes.
    restart: on-failure
    stop_grace_period: 2m
    depends_on: [feeder, taskmanager-1, taskmanager-2]
    command:
      - driftgrid
      - run
      - kafka://kafka:9092/points
      - --out=/data/run
      - --resume-if-present
      - --cluster=jobmanager:8081
      - --parallelism=4
      - --time=time
      - --columns=x,y
      - --half-life=10s
      - --every=10s
      - --set=kafka.clusters_topic=clusters
      - --set=kafka.events_topic=events

volumes:
  data:
  kafka:
