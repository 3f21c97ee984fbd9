# What the four Deployments share. It is merged into each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      # No role talks to the cluster that it runs on.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: troupe}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: troupe
          image: troupe
          imagePullPolicy: IfNotPresent
          env:
            - {name: TROUPE_DATA_DIR, value: /data/troupe}
            - {name: TROUPE_HEALTH_LISTEN, value: "0.0.0.0:8081"}
            - {name: TROUPE_BUS_KEY_FILE, value: /keys/bus/bus-key}
            - name: TROUPE_NATS_URL
              valueFrom:
                secretKeyRef: {name: troupe, key: nats-url}
          ports:
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          # Each process caches every object, so its memory grows with the cluster, and has no limit here.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: bus-key, mountPath: /keys/bus, readOnly: true}
      volumes:
        - name: data
          emptyDir: {medium: Memory}
        - name: bus-key
          secret:
            secretName: troupe
            defaultMode: 0o440
            items: [{key: bus-key, path: bus-key}]
