# The image of docker-compose.yml's worker and scheduler.
FROM debian:12-slim
WORKDIR /opt/trapline
COPY . .
RUN scripts/setup --no-guest && rm -rf /var/lib/apt/lists/* /root/.cache
ENV TRAPLINE_HOME=/lab/home TRAPLINE_CACHE=/lab/cache
ENTRYPOINT ["/opt/trapline/.venv/bin/trapline"]
