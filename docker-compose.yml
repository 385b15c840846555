# BREAKEVEN_API_KEYS=$(openssl rand -hex 32) docker compose up --build. See docs/deployment.md.
x-breakeven: &breakeven
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  train:
    <<: *breakeven
    build: .
    command: [demo, --no-serve]
    volumes: ["models:/models"]

  serve:
    <<: *breakeven
    build: {context: ., target: serve}
    depends_on:
      train: {condition: service_completed_successfully}
      postgres: {condition: service_healthy, required: false}
    environment:
      BREAKEVEN_API_KEYS: ${BREAKEVEN_API_KEYS:?set it to a key, such as the output of openssl rand -hex 32}
      BREAKEVEN_LOG: ${BREAKEVEN_LOG:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/models:ro"]
    restart: unless-stopped
    # The server takes up to 20 seconds to finish the requests that it holds.
    stop_grace_period: 30s

  postgres:
    profiles: [postgres]
    image: postgres:17
    environment:
      POSTGRES_USER: breakeven
      # PostgreSQL refuses to start while this is empty.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, breakeven]
      interval: 2s
      retries: 30
    volumes: ["decisions:/var/lib/postgresql/data"]
    restart: unless-stopped

volumes:
  models:
  decisions:
