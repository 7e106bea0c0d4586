name: marginscope

x-marginscope: &marginscope
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  volumes:
    - data:/data

x-connections: &connections
  MARGINSCOPE_DATABASE_URL: postgresql://marginscope:${POSTGRES_PASSWORD:-marginscope}@postgres:5432/marginscope
  MARGINSCOPE_BROKER_URL: redis://redis:6379/0
  MARGINSCOPE_ARTIFACT_URL: ${MARGINSCOPE_ARTIFACT_URL:-/data/artifacts}

services:
  api:
    <<: *marginscope
    # The API alone migrates. Workers wait for it.
    command: [marginscope, serve, --host, 0.0.0.0, --port, "8000", --workers, "0", --demo]
    environment:
      <<: *connections
      # Safe only while the port is published on 127.0.0.1. A token, once set, is required all the same.
      MARGINSCOPE_ALLOW_ANONYMOUS: "true"
      MARGINSCOPE_TOKEN: ${MARGINSCOPE_TOKEN:-}
      MARGINSCOPE_READ_TOKEN: ${MARGINSCOPE_READ_TOKEN:-}
      MARGINSCOPE_ALLOWED_HOSTS: ${MARGINSCOPE_ALLOWED_HOSTS:-}
    ports:
      - 127.0.0.1:${MARGINSCOPE_PORT:-8000}:8000
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/api/v1/health')"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *marginscope
    command: [marginscope, worker, --device, cpu, --workers, "1"]
    environment:
      <<: *connections
      # Containers cannot see each other's load, so each takes a fixed number of cores.
      MARGINSCOPE_CORES: ${MARGINSCOPE_CORES:-2}
    depends_on:
      api: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -m, marginscope_worker.jobs.health]
      interval: 30s
      timeout: 20s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: marginscope
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-marginscope}
      POSTGRES_DB: marginscope
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image's first start answers on its socket before it is ready.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, marginscope]
      interval: 5s
      start_period: 30s

  redis:
    image: redis:7
    restart: unless-stopped
    # It carries wake-ups alone, so it keeps nothing.
    command: [redis-server, --save, ""]
    tmpfs: [/data]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  data:
  postgres:
