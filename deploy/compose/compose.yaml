# From the root of a clone, for the example models or for your own:
#   docker compose -f deploy/compose/compose.yaml up
#   MODELS=/data/models RUNTIMES="pytorch openvino" docker compose -f deploy/compose/compose.yaml up --build
name: nereid

services:
  nereid:
    build:
      context: ../..
      dockerfile: deploy/docker/cpu.Dockerfile
      args:
        RUNTIMES: ${RUNTIMES:-}
    # Prometheus calls it `nereid`. Other names are refused, so that no web page can point its own at these ports.
    command: [nereid, --model-repository=/models, --http-address=0.0.0.0, --allow-host=nereid]
    # Only for this machine, since nothing here asks who is calling.
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    volumes:
      - ${MODELS:-../../model_repository}:/models:ro
      - cache:/var/cache/nereid
    healthcheck:
      test:
        - CMD
        - node
        - -e
        - "fetch('http://127.0.0.1:8000/v2/health/ready').then(({ ok }) => process.exit(ok ? 0 : 1))"
      interval: 10s
      start_period: 10m
    # Longer than --exit-timeout-secs.
    stop_grace_period: 35s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

volumes:
  cache:
  metrics:
