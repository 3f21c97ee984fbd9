# The control roles as Deployments. They need a Postgres, a NATS and the Secret `troupe`: see docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: troupe
labels:
  - pairs: {app.kubernetes.io/name: troupe}
    includeSelectors: true
resources: [store.yaml, api.yaml, controllers.yaml, scheduler.yaml]
patches:
  - path: every-role.yaml
    target: {kind: Deployment}
images:
  - name: troupe
    newName: localhost/troupe # where you pushed the image
    newTag: latest
