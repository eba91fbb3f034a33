# stream-app with its compiled core and every extra:  docker build -t stream-app .
# docs/production.md says how far this file has been tested.
ARG PYTHON=3.13

# The full image has the C compiler.
FROM python:${PYTHON}-bookworm AS build
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md ./
COPY stream_app stream_app
RUN python -m venv /opt/stream-app && /opt/stream-app/bin/pip install --no-cache-dir '.[all]'
# pip succeeds even if the compiler fails, leaving a slower core, so check for that.
RUN /opt/stream-app/bin/stream-app --version | grep '(compiled core)'

FROM python:${PYTHON}-slim-bookworm
COPY --from=build /opt/stream-app /opt/stream-app
RUN groupadd --gid 10001 stream-app && useradd --uid 10001 --gid 10001 --create-home --home-dir /data stream-app
# Other containers cannot reach a container's loopback. On this address `serve` needs `token` or `hmac_secret`.
ENV PATH=/opt/stream-app/bin:$PATH STREAM_APP_HOST=0.0.0.0
# The user is numeric, so that Kubernetes can verify that it is not root.
USER 10001:10001
WORKDIR /data
EXPOSE 6066 8080
ENTRYPOINT ["stream-app"]
CMD ["worker"]
