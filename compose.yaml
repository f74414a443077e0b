# One server on PostgreSQL. See docs/server.md.

services:
  memory:
    build: .
    depends_on:
      database:
        condition: service_healthy
    environment:
      RLM_MEMORY_DATABASE: postgresql://memory@database/memory
      PGPASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in a .env file}
      # Passed on only if they are set.
      RLM_MEMORY_MODEL:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    ports:
      - 127.0.0.1:8765:8765 # Plain HTTP, so other machines should come through a TLS proxy.
    volumes:
      - memory:/data
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true # Reaps the jailed processes whose parent was killed.
    stop_grace_period: 30s # Longer than server.drain_seconds.
    restart: unless-stopped

  database:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: memory
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in a .env file}
    healthcheck:
      # Over TCP, because the image's first start answers on its socket before it is done.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=memory]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql
    restart: unless-stopped

volumes:
  memory:
  database:
