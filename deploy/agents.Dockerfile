# Written by `reach deploy`, which replaces it when run again.
# Reach, with your Python agents and what their requirements.txt lists.
ARG REACH_IMAGE=agent-reach:0.1.0
FROM $REACH_IMAGE
USER 0
RUN --mount=target=/src cd /src && if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
COPY --chown=10001:10001 . .
USER 10001:10001
