apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
  labels: {app.kubernetes.io/component: scheduler}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
    spec:
      containers:
        - name: troupe
          args: [run, scheduler]
