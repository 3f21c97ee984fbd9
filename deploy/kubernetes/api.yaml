apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  labels: {app.kubernetes.io/component: api}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/component: api}
    spec:
      containers:
        - name: troupe
          args: [run, api]
          env:
            - {name: TROUPE_ROOT_KEY_FILE, value: /keys/root/root-key}
            - name: TROUPE_ADVERTISE
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: https, containerPort: 6443}
          volumeMounts:
            - {name: root-key, mountPath: /keys/root, readOnly: true}
      volumes:
        - name: root-key
          secret:
            secretName: troupe
            defaultMode: 0o440
            items: [{key: root-key, path: root-key}]
---
apiVersion: v1
kind: Service
metadata:
  name: api
  labels: {app.kubernetes.io/component: api}
spec:
  selector: {app.kubernetes.io/component: api}
  ports:
    - {name: https, port: 6443, targetPort: https}
