# Written by `reach deploy`, which replaces it when run again.
apiVersion: v1
kind: ConfigMap
metadata:
  name: reach-defaults
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: defaults
data:
  REACH_PUBLIC_URL: http://reach-gateway.reach.svc:8787
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: reach-redis
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: redis
spec:
  serviceName: reach-redis
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: redis
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7.4
          command: ["sh", "-c", "exec redis-server --port 6379 --dir /data --appendonly yes --appendfsync always --save '' --maxmemory \"$REDIS_MAXMEMORY\" --maxmemory-policy noeviction --requirepass \"${REDIS_PASSWORD:?}\""]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REDIS_MAXMEMORY
              value: "1gb"
          ports:
            - name: main
              containerPort: 6379
          readinessProbe:
            exec:
              command: ["sh", "-c", "REDISCLI_AUTH=\"$REDIS_PASSWORD\" redis-cli -p 6379 ping | grep -q PONG"]
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket:
              port: main
            periodSeconds: 20
          resources:
            requests:
              cpu: "250m"
              memory: "2Gi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: ["ReadWriteOnce"]
        resources:
          requests:
            storage: "10Gi"
---
apiVersion: v1
kind: Service
metadata:
  name: reach-redis
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: redis
spec:
  selector:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: redis
  ports:
    - name: main
      port: 6379
      targetPort: main
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: reach-postgres
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: postgres
spec:
  serviceName: reach-postgres
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: postgres
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: postgres
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postgres
          image: postgres:17
          command: ["docker-entrypoint.sh", "postgres"]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: POSTGRES_PASSWORD
            - name: POSTGRES_USER
              value: reach
            - name: PGDATA
              value: /var/lib/postgresql/data/reach
          ports:
            - name: main
              containerPort: 5432
          readinessProbe:
            exec:
              command: ["pg_isready", "-h", "127.0.0.1", "-p", "5432", "-U", "reach"]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "250m"
              memory: "512Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: data
              mountPath: /var/lib/postgresql/data
            - name: run
              mountPath: /var/run/postgresql
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: run
          emptyDir: {}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: ["ReadWriteOnce"]
        resources:
          requests:
            storage: "50Gi"
---
apiVersion: v1
kind: Service
metadata:
  name: reach-postgres
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: postgres
spec:
  selector:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: postgres
  ports:
    - name: main
      port: 5432
      targetPort: main
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: reach-fleet
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: fleet
data:
  reach.yaml: |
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: reach-apply-7004b5e5
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: apply-7004b5e5
spec:
  backoffLimit: 20
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: apply
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reach
          image: agent-reach:0.1.0
          command: ["reach", "apply", "--at-start", "--file", "/etc/reach/reach.yaml"]
          envFrom:
            - configMapRef:
                name: reach-defaults
            - secretRef:
                name: reach-settings
                optional: true
            - secretRef:
                name: reach-apply
                optional: true
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REACH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@reach-redis.reach.svc:6379/0
          resources:
            requests:
              cpu: "100m"
              memory: "192Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            - name: fleet
              mountPath: /etc/reach
      volumes:
        - name: tmp
          emptyDir: {}
        - name: fleet
          configMap:
            name: reach-fleet
      restartPolicy: OnFailure
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reach-gateway
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: gateway
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: gateway
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reach
          image: agent-reach:0.1.0
          command: ["reach", "gateway", "--host", "0.0.0.0", "--port", "8787"]
          envFrom:
            - configMapRef:
                name: reach-defaults
            - secretRef:
                name: reach-settings
                optional: true
            - secretRef:
                name: reach-gateway
                optional: true
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REACH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@reach-redis.reach.svc:6379/0
            - name: REACH_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REACH_ADMIN_TOKEN
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: POSTGRES_PASSWORD
            - name: REACH_ARCHIVE_URL
              value: postgresql://reach:$(POSTGRES_PASSWORD)@reach-postgres.reach.svc:5432/reach
          ports:
            - name: main
              containerPort: 8787
          startupProbe:
            httpGet:
              path: /healthz
              port: main
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /readyz
              port: main
            timeoutSeconds: 5
            periodSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: main
            timeoutSeconds: 5
            periodSeconds: 20
          lifecycle:
            preStop:
              exec:
                command: ["sleep", "5"]
          resources:
            requests:
              cpu: "100m"
              memory: "192Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: reach-gateway
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: gateway
spec:
  selector:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: gateway
  ports:
    - name: main
      port: 8787
      targetPort: main
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reach-gateway
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: gateway
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reach-flower
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: flower
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: flower
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: flower
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reach
          image: agent-reach:0.1.0
          command: ["reach", "flower", "--host", "0.0.0.0", "--port", "5555"]
          envFrom:
            - configMapRef:
                name: reach-defaults
            - secretRef:
                name: reach-settings
                optional: true
            - secretRef:
                name: reach-flower
                optional: true
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REACH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@reach-redis.reach.svc:6379/0
            - name: REACH_FLOWER_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REACH_FLOWER_PASSWORD
          ports:
            - name: main
              containerPort: 5555
          startupProbe:
            httpGet:
              path: /healthcheck
              port: main
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /healthcheck
              port: main
            timeoutSeconds: 5
            periodSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthcheck
              port: main
            timeoutSeconds: 5
            periodSeconds: 20
          lifecycle:
            preStop:
              exec:
                command: ["sleep", "5"]
          resources:
            requests:
              cpu: "100m"
              memory: "192Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: reach-flower
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: flower
spec:
  selector:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: flower
  ports:
    - name: main
      port: 5555
      targetPort: main
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reach-control
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: control
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: control
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: control
      annotations:
        reach/agent: reach.control
    spec:
      terminationGracePeriodSeconds: 210
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reach
          image: agent-reach:0.1.0
          command: ["reach", "worker", "--control"]
          envFrom:
            - configMapRef:
                name: reach-defaults
            - secretRef:
                name: reach-settings
                optional: true
            - secretRef:
                name: reach-control
                optional: true
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REACH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@reach-redis.reach.svc:6379/0
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: POSTGRES_PASSWORD
            - name: REACH_ARCHIVE_URL
              value: postgresql://reach:$(POSTGRES_PASSWORD)@reach-postgres.reach.svc:5432/reach
          startupProbe:
            exec:
              command: ["reach", "deploy", "probe", "reach.control"]
            timeoutSeconds: 20
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec:
              command: ["reach", "deploy", "probe", "reach.control", "--or-redis-is-away"]
            timeoutSeconds: 20
            periodSeconds: 60
          resources:
            requests:
              cpu: "100m"
              memory: "192Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: reach-redis
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: redis
spec:
  secretTargetRef:
    - parameter: password
      name: reach
      key: REDIS_PASSWORD
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reach-agent-greeter
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: agent-greeter
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: agent-greeter
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: agent-greeter
      annotations:
        reach/agent: greeter
    spec:
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reach
          image: reach-agents:0.1.0
          command: ["reach", "worker", "agents:Greeter", "--concurrency", "4"]
          envFrom:
            - configMapRef:
                name: reach-defaults
            - secretRef:
                name: reach-settings
                optional: true
            - secretRef:
                name: reach-agent-greeter
                optional: true
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REACH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@reach-redis.reach.svc:6379/0
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: POSTGRES_PASSWORD
            - name: REACH_ARCHIVE_URL
              value: postgresql://reach:$(POSTGRES_PASSWORD)@reach-postgres.reach.svc:5432/reach
          startupProbe:
            exec:
              command: ["reach", "deploy", "probe", "greeter"]
            timeoutSeconds: 20
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec:
              command: ["reach", "deploy", "probe", "greeter", "--or-redis-is-away"]
            timeoutSeconds: 20
            periodSeconds: 60
          resources:
            requests:
              cpu: "100m"
              memory: "192Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: reach-agent-greeter
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: agent-greeter
spec:
  scaleTargetRef:
    name: reach-agent-greeter
  minReplicaCount: 1
  maxReplicaCount: 10
  advanced:
    scalingModifiers:
      formula: queued + running
      target: "4"
  triggers:
    - type: redis
      name: queued
      metadata:
        address: reach-redis.reach.svc:6379
        listName: reach:queued:greeter
      authenticationRef:
        name: reach-redis
    - type: redis
      name: running
      metadata:
        address: reach-redis.reach.svc:6379
        listName: reach:running:greeter
      authenticationRef:
        name: reach-redis
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reach-agent-weather-bot
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: agent-weather-bot
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reach
      app.kubernetes.io/component: agent-weather-bot
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reach
        app.kubernetes.io/component: agent-weather-bot
      annotations:
        reach/agent: weather-bot
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reach
          image: agent-reach:0.1.0
          command: ["reach", "worker", "--agent", "weather-bot", "--concurrency", "16"]
          envFrom:
            - configMapRef:
                name: reach-defaults
            - secretRef:
                name: reach-settings
                optional: true
            - secretRef:
                name: reach-agent-weather-bot
                optional: true
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REDIS_PASSWORD
            - name: REACH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@reach-redis.reach.svc:6379/0
            - name: REACH_AGENT_WEATHER_KEY
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: REACH_AGENT_WEATHER_KEY
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: reach
                  key: POSTGRES_PASSWORD
            - name: REACH_ARCHIVE_URL
              value: postgresql://reach:$(POSTGRES_PASSWORD)@reach-postgres.reach.svc:5432/reach
          startupProbe:
            exec:
              command: ["reach", "deploy", "probe", "weather-bot"]
            timeoutSeconds: 20
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec:
              command: ["reach", "deploy", "probe", "weather-bot", "--or-redis-is-away"]
            timeoutSeconds: 20
            periodSeconds: 60
          resources:
            requests:
              cpu: "100m"
              memory: "192Mi"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: reach-agent-weather-bot
  namespace: reach
  labels:
    app.kubernetes.io/name: reach
    app.kubernetes.io/component: agent-weather-bot
spec:
  scaleTargetRef:
    name: reach-agent-weather-bot
  minReplicaCount: 1
  maxReplicaCount: 10
  advanced:
    scalingModifiers:
      formula: queued + running
      target: "16"
  triggers:
    - type: redis
      name: queued
      metadata:
        address: reach-redis.reach.svc:6379
        listName: reach:queued:weather-bot
      authenticationRef:
        name: reach-redis
    - type: redis
      name: running
      metadata:
        address: reach-redis.reach.svc:6379
        listName: reach:running:weather-bot
      authenticationRef:
        name: reach-redis
