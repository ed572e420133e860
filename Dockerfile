FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/memsheriff uv sync --locked --no-dev --no-editable --compile-bytecode

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home memsheriff \
    && install -d -m 700 -o memsheriff /data
COPY --from=build /opt/memsheriff /opt/memsheriff
ENV PATH=/opt/memsheriff/bin:$PATH MEMSHERIFF_CONFIG=/etc/memsheriff.toml MEMSHERIFF_DATA_DIR=/data \
    MEMSHERIFF_LOG_FORMAT=json
# By number, so that Kubernetes can tell that it is not root.
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
CMD ["memsheriff", "serve", "--host", "0.0.0.0"]
