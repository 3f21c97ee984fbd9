apiVersion: apps/v1
kind: Deployment
metadata:
  name: controllers
  labels: {app.kubernetes.io/component: controllers}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: controllers}
  template:
    metadata:
      labels: {app.kubernetes.io/component: controllers}
    spec:
      containers:
        - name: troupe
          args: [run, controllers]
