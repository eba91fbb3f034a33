# The workers. A volume is only a copy of the changelog, but it shortens a restart and can refill a lost changelog.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-app-worker
  labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
spec:
  replicas: 2 # Workers beyond the number of `partitions` would be idle.
  serviceName: stream-app-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: stream-app
          args: [worker]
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
            requests: {cpu: "1", memory: 1Gi}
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
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-app-worker
  labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # So that a worker is also scraped while it restores.
  selector: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 6066, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-app-worker
  labels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: stream-app, app.kubernetes.io/component: worker}
