# PostgreSQL, the web server and two more workers. docs/operations.md says what it needs.
name: memsheriff

x-memsheriff: &memsheriff
  build: .
  env_file: .env
  environment:
    MEMSHERIFF_DATABASE_URL: postgresql://memsheriff@postgres/memsheriff
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
  configs:
    - source: memsheriff
      target: /etc/memsheriff.toml
  depends_on:
    postgres:
      condition: service_healthy
  init: true # reaps the processes that git leaves
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: memsheriff
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=memsheriff]
      interval: 5s
      retries: 12
    restart: unless-stopped

  # Each container's mirrors are in an unnamed volume of its own, which the image declares.
  serve:
    <<: *memsheriff
    ports:
      - 127.0.0.1:8000:8000 # put a proxy with TLS in front

  worker:
    <<: *memsheriff
    command: [memsheriff, worker, --host, 0.0.0.0, --port, "8000"]
    deploy:
      replicas: 2

configs:
  memsheriff:
    file: memsheriff.toml

volumes:
  postgres:
