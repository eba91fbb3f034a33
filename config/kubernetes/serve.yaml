# The webhook, the feed and the map. It starts only with STREAM_APP_TOKEN or STREAM_APP_HMAC_SECRET in the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-app-serve
  labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: serve}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: serve}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: stream-app
          args: [serve]
          env:
            - {name: STREAM_APP_CONFIG, value: /etc/stream-app/stream-app.toml}
          envFrom:
            - secretRef: {name: stream-app}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          lifecycle:
            preStop: # Requests keep arriving until the Service has removed this pod.
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/stream-app, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: stream-app}}
        - {name: tmp, emptyDir: {}}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-app
  labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: serve}
spec:
  selector: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 8080, targetPort: http}
