# From the checkout: docker build -f deploy/Dockerfile -t sparring .
FROM python:3.14-slim-trixie

# Triton compiles its launchers with gcc. tini passes signals on, which process 1 would otherwise ignore.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home --home-dir /data sparring

ARG PIP_EXTRA_INDEX_URL
ARG TORCH=torch==2.16.0
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "$TORCH"

ARG EXTRAS
COPY pyproject.toml README.md LICENSE /opt/sparring/
COPY src /opt/sparring/src
RUN pip install --no-cache-dir "/opt/sparring${EXTRAS:+[$EXTRAS]}"
COPY deploy/launch.py /usr/local/bin/launch

# Every cache is under HOME. torch needs USER if --user gives an id that has no name.
ENV HOME=/data USER=sparring HF_HUB_DISABLE_TELEMETRY=1
USER 1000:1000
WORKDIR /data
VOLUME /data
ENTRYPOINT ["tini", "--"]
CMD ["sparring", "--help"]
