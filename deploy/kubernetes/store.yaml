apiVersion: apps/v1
kind: Deployment
metadata:
  name: store
  labels: {app.kubernetes.io/component: store}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: store}
  template:
    metadata:
      labels: {app.kubernetes.io/component: store}
    spec:
      containers:
        - name: troupe
          args: [run, store]
          env:
            - name: TROUPE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: troupe, key: database-url}
