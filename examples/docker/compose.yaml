# rigray with its journal in PostgreSQL. From this folder:
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) RIGRAY_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
#   rigray status --name http://127.0.0.1:3030
name: tickets

services:
  rigray:
    build:
      context: ../..
      dockerfile: examples/docker/Dockerfile
    environment:
      RIGRAY_STORE: postgresql://rigray@postgres/rigray
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
      RIGRAY_TOKEN: ${RIGRAY_TOKEN:?Set RIGRAY_TOKEN, which every request must carry}
    ports:
      - 127.0.0.1:3030:3030
    init: true
    shm_size: 256mb          # for Ray's object store
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: rigray
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - journal:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rigray]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  journal:
