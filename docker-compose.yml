# Needs NEURODE_ADMIN_KEY and POSTGRES_PASSWORD, in the environment or in .env.
# Every other setting in .env reaches the API and the workers.
# More training at once: docker compose up --scale worker=3

x-neurode: &neurode
  build: .
  restart: unless-stopped
  init: true
  stop_grace_period: 35s
  env_file:
    - path: .env
      required: false
  depends_on:
    database:
      condition: service_healthy

x-database-access: &database-access
  NEURODE_DATABASE_URL: postgresql://neurode@database/neurode
  # Apart from the URL, so that any character may be in it.
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a long random secret}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: neurode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a long random secret}
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, neurode]
      interval: 2s
      retries: 30

  api:
    <<: *neurode
    command: [neurode, serve, --host, 0.0.0.0, --trainers, "0"]
    environment:
      <<: *database-access
      NEURODE_ADMIN_KEY: ${NEURODE_ADMIN_KEY:?Set NEURODE_ADMIN_KEY to a long random secret}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/health/ready")
      interval: 10s
      start_period: 90s

  worker:
    <<: *neurode
    command: [neurode, worker, --heartbeat-file, /tmp/heartbeat]
    environment:
      <<: *database-access
      NEURODE_ADMIN_KEY: "" # overrides .env: only the API needs the key
    healthcheck:
      test: [CMD-SHELL, "find /tmp/heartbeat -mmin -1 | grep -q ."]
      interval: 10s
      start_period: 60s

volumes:
  data:
