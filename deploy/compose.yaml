# Written by `reach deploy`, which replaces it when run again.
name: reach
services:
  redis:
    image: redis:7.4
    user: "999:999"
    command: ["sh", "-c", "exec redis-server --port 6379 --dir /data --appendonly yes --appendfsync always --save '' --maxmemory \"$$REDIS_MAXMEMORY\" --maxmemory-policy noeviction --requirepass \"$${REDIS_PASSWORD:?}\""]
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in .env}
      REDIS_MAXMEMORY: ${REDIS_MAXMEMORY:-1gb}
    volumes: ["redis:/data"]
    healthcheck:
      test: ["CMD", "sh", "-c", "REDISCLI_AUTH=\"$$REDIS_PASSWORD\" redis-cli -p 6379 ping | grep -q PONG"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
    stop_grace_period: "60s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
  apply:
    image: agent-reach:0.1.0
    command: ["reach", "apply", "--at-start", "--file", "/etc/reach/reach.yaml"]
    env_file:
      - path: settings.env
        required: false
      - path: apply.env
        required: false
    environment:
      REACH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:-http://gateway:8787}
    depends_on:
      redis:
        condition: service_healthy
      agent-greeter:
        condition: service_healthy
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    stop_grace_period: "30s"
    restart: "no"
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    configs:
      - source: fleet
        target: /etc/reach/reach.yaml
    labels:
      reach.fleet: "7227864c"
  gateway:
    image: agent-reach:0.1.0
    command: ["reach", "gateway", "--host", "0.0.0.0", "--port", "8787"]
    env_file:
      - path: settings.env
        required: false
      - path: gateway.env
        required: false
    environment:
      REACH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:-http://gateway:8787}
      REACH_ADMIN_TOKEN: ${REACH_ADMIN_TOKEN:?set it in .env}
      REACH_FLOWER_URL: ${REACH_FLOWER_URL:-http://127.0.0.1:5555}
      REACH_FILES_URL: /files
      REACH_ARCHIVE_URL: postgresql://reach:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/reach
    depends_on:
      redis:
        condition: service_healthy
      apply:
        condition: service_completed_successfully
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    stop_grace_period: "30s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    ports: ["${REACH_BIND:-127.0.0.1}:8787:8787"]
    healthcheck:
      test: ["CMD", "python", "-c", "from http.client import HTTPConnection; c = HTTPConnection('127.0.0.1', 8787); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
    volumes: ["files:/files"]
  flower:
    image: agent-reach:0.1.0
    command: ["reach", "flower", "--host", "0.0.0.0", "--port", "5555"]
    env_file:
      - path: settings.env
        required: false
      - path: flower.env
        required: false
    environment:
      REACH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:-http://gateway:8787}
      REACH_FLOWER_PASSWORD: ${REACH_FLOWER_PASSWORD:?set it in .env}
    depends_on:
      redis:
        condition: service_healthy
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    stop_grace_period: "30s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: ["CMD", "python", "-c", "from http.client import HTTPConnection; c = HTTPConnection('127.0.0.1', 5555); c.request('GET', '/healthcheck'); exit(c.getresponse().status != 200)"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
  control:
    image: agent-reach:0.1.0
    command: ["reach", "worker", "--control"]
    env_file:
      - path: settings.env
        required: false
      - path: control.env
        required: false
    environment:
      REACH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:-http://gateway:8787}
      REACH_FILES_URL: /files
      REACH_ARCHIVE_URL: postgresql://reach:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/reach
    depends_on:
      redis:
        condition: service_healthy
      apply:
        condition: service_completed_successfully
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    stop_grace_period: "210s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: ["CMD", "reach", "deploy", "probe", "reach.control"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
    volumes: ["files:/files"]
  agent-greeter:
    build:
      context: "."
      dockerfile: agents.Dockerfile
      args:
        REACH_IMAGE: agent-reach:0.1.0
    command: ["reach", "worker", "agents:Greeter", "--concurrency", "4"]
    env_file:
      - path: settings.env
        required: false
      - path: agent-greeter.env
        required: false
    environment:
      REACH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:-http://gateway:8787}
      REACH_FILES_URL: /files
      REACH_ARCHIVE_URL: postgresql://reach:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/reach
    depends_on:
      redis:
        condition: service_healthy
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    stop_grace_period: "90s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: ["CMD", "reach", "deploy", "probe", "greeter"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
    volumes: ["files:/files"]
  agent-weather-bot:
    image: agent-reach:0.1.0
    command: ["reach", "worker", "--agent", "weather-bot", "--concurrency", "16"]
    env_file:
      - path: settings.env
        required: false
      - path: agent-weather-bot.env
        required: false
    environment:
      REACH_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:-http://gateway:8787}
      REACH_AGENT_WEATHER_KEY: ${REACH_AGENT_WEATHER_KEY:?set it in .env}
      REACH_FILES_URL: /files
      REACH_ARCHIVE_URL: postgresql://reach:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/reach
    depends_on:
      redis:
        condition: service_healthy
      apply:
        condition: service_completed_successfully
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    stop_grace_period: "40s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: ["CMD", "reach", "deploy", "probe", "weather-bot"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
    volumes: ["files:/files"]
  postgres:
    image: postgres:17
    user: "999:999"
    command: ["docker-entrypoint.sh", "postgres"]
    environment:
      POSTGRES_USER: reach
      PGDATA: /var/lib/postgresql/data/reach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-p", "5432", "-U", "reach"]
      interval: "30s"
      timeout: "20s"
      start_period: "10m"
      start_interval: "3s"
    stop_grace_period: "60s"
    restart: unless-stopped
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
volumes:
  redis: {}
  files: {}
  postgres: {}
configs:
  fleet:
    content: |
      agents:
        - agent_id: weather-bot
          name: 天气查询助手
          endpoint: http://weather.example.com/run
          headers:
            Authorization:
              env: REACH_AGENT_WEATHER_KEY
          capabilities:
            - name: weather.query
          timeout_ms: 10000
      routes:
        - capability: greet
          targets:
            greeter: 1.0
      workflows:
        morning:
          steps:
            - id: weather
              capability: weather.query
              inputs:
                city: params.city
            - id: greet
              capability: greet
              depends_on:
                - weather
              inputs:
                name: params.name
