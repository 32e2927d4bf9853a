# From the repository's root: docker build -t agent-reach:0.1.0 -f deploy/Dockerfile .
FROM python:3.13-slim

ARG EXTRAS=a2a,mcp,otel,postgres,text
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# The versions that the tests run on are in pyproject.toml.
RUN --mount=target=/src \
    python -c "import tomllib; print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['tool']['uv']['constraint-dependencies'], sep='\n')" > /tmp/tested.txt \
    && pip install --constraint /tmp/tested.txt "/src[$EXTRAS]" \
    && rm /tmp/tested.txt \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home reach \
    && install -d -m 700 -o reach -g reach /files

# The free-text encoder is part of the image, so every container has the same one and none downloads it.
ARG ENCODER=Xenova/all-MiniLM-L6-v2
ARG HF_ENDPOINT
RUN --mount=target=/src --mount=type=tmpfs,target=/tmp \
    case "$EXTRAS" in *text*) [ -z "$ENCODER" ] || HOME=/tmp REACH_ENCODER="$ENCODER" reach deploy encoder /opt/encoder ;; esac
ENV REACH_ENCODER=/opt/encoder

# Beside the volume for files, it writes only to /tmp.
ENV HOME=/tmp
WORKDIR /app
USER 10001:10001
EXPOSE 8787
CMD ["reach", "gateway", "--host", "0.0.0.0"]
