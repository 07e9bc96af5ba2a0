# The image of every remote sandbox. Build it from the repository's top folder:
#   docker build --file infra/sandbox/Dockerfile .
# Add your projects' toolchains and harnesses under /usr or /usr/local, where commands can see them.
FROM python:3.13-slim-bookworm

# bubblewrap keeps commands from the agent host's token. flock and setsid are in util-linux.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap build-essential ca-certificates curl git nodejs npm perl ripgrep util-linux \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE requirements-dev.txt /source/
COPY shared /source/shared

# Apart from the Python that commands get, and at the versions that the tests ran with.
RUN python -m venv /opt/treadle \
    && /opt/treadle/bin/pip install --no-cache-dir --constraint /source/requirements-dev.txt \
        '/source[acp,copilot]' \
    && rm -rf /source \
    && mkdir /treadle

WORKDIR /treadle
CMD ["sleep", "infinity"]
