FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/memsheriff uv sync --locked --no-dev --no-editable --compile-bytecode

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home memsheriff \
    && install -d -o memsheriff /data
COPY --from=build /opt/memsheriff /opt/memsheriff
ENV PATH=/opt/memsheriff/bin:$PATH MEMSHERIFF_CONFIG=/etc/memsheriff.toml MEMSHERIFF_DATA_DIR=/data
USER memsheriff
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
CMD ["memsheriff", "serve", "--host", "0.0.0.0"]
