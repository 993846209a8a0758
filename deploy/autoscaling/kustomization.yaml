# The manifests of ../kubernetes, with as many replicas as the load needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - autoscaler.yaml
patches:
  # Or each `kubectl apply` would set the count back.
  - target: {kind: Deployment, name: voxtalker}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
