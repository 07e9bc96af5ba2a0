# `treadle serve`, with the chat platforms. docs/docker.md says how to run it.
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY shared shared
ARG EXTRAS=slack,telegram,discord
RUN python -m venv /opt/treadle \
    && /opt/treadle/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[${EXTRAS}]"

FROM python:3.13-slim
# tini reaps what commands leave behind, which process 1 must do.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git git-lfs openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/treadle /opt/treadle
# A link and not PATH, so that an agent's `python` is not Treadle's own.
RUN ln -s /opt/treadle/bin/treadle /usr/local/bin/treadle \
    && useradd --uid 1000 --user-group --home-dir /data --no-create-home treadle \
    && install -d -o treadle -g treadle /data /data/.config /data/.config/treadle /repos

USER 1000:1000
ENV HOME=/data TREADLE_HOME=/data/state
WORKDIR /data
VOLUME /data
EXPOSE 8733
HEALTHCHECK --interval=30s --timeout=10s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8733); c.request('GET', '/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "treadle"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8733", "--allow-repo", "/repos"]
