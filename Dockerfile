# `rlm-memory serve`, on SQLite in /data or on the PostgreSQL that RLM_MEMORY_DATABASE names.
# docs/server.md says what the jail needs from a container.

FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/rlm-memory \
    && /opt/rlm-memory/bin/pip install --no-cache-dir -c /source/constraints.txt \
        '/source[server,postgres]'

FROM python:3.11-slim
COPY --from=build /opt/rlm-memory /opt/rlm-memory
RUN useradd --uid 10001 --home-dir /data memory && install -d -o memory -m 700 /data
USER 10001
WORKDIR /data
ENV PATH=/opt/rlm-memory/bin:$PATH \
    RLM_MEMORY_HOME=/data/home \
    FASTEMBED_CACHE_PATH=/data/models
VOLUME /data
EXPOSE 8765
HEALTHCHECK --start-period=2m CMD ["python", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8765/readyz', timeout=10)"]
ENTRYPOINT ["rlm-memory"]
CMD ["serve", "--host", "0.0.0.0"]
