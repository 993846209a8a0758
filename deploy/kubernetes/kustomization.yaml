# Make the Secret voxtalker-tenants first: see docs/containers.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - volumes.yaml
images:
  - name: vllm-voxtalker
    newName: registry.example.com/vllm-voxtalker # where you pushed it
