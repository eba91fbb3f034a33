# A PostGIS sink. With another name and other `args`, it is the pattern for each command that keeps running.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-app-sink-postgis
  labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: sink-postgis}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: sink-postgis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: sink-postgis}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sink-postgis
          image: stream-app
          args: [sink, postgis, "postgresql://features@postgis/gis", --port, "6066"] # PGPASSWORD is in the Secret.
          env:
            - {name: STREAM_APP_CONFIG, value: /etc/stream-app/stream-app.toml}
          envFrom:
            - secretRef: {name: stream-app}
          ports:
            - {name: http, containerPort: 6066}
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
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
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
