# Says /shared/rows.parquet on eight GPUs. It needs the KubeRay operator, and an image with Ray:
#   docker build -f deploy/Dockerfile.ray -t vllm-voxtalker-ray:0.2.0 deploy
# To resume, delete the job and apply this again.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: voxtalker-dataset
spec:
  entrypoint: >-
    voxtalker dataset /shared/rows.parquet -o /shared/out --voices-folder /shared/voices
    --ray-address auto --gpus 8
  submissionMode: HTTPMode # the operator submits it, with no pod for that
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600 # to read the head's log
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        disable-usage-stats: "true"
      template:
        metadata: &labelled
          labels: {app: voxtalker-dataset}
        spec:
          automountServiceAccountToken: false
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 2000
            runAsGroup: 2000
            fsGroup: 2000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: head
              image: vllm-voxtalker-ray:0.2.0
              resources:
                # The driver keeps its table of rows in /tmp: 1 GB for a million short ones.
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 20Gi}
                limits: {cpu: "4", memory: 16Gi}
              securityContext: &confined
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: weights, mountPath: /weights}
                - {name: kernels, mountPath: /cache}
          volumes: &volumes
            # Make this one yourself, with ReadWriteMany. The other two are in volumes.yaml.
            - name: shared
              persistentVolumeClaim: {claimName: voxtalker-datasets}
            - name: weights
              persistentVolumeClaim: {claimName: voxtalker-weights}
            - name: kernels
              persistentVolumeClaim: {claimName: voxtalker-kernels}
    workerGroupSpecs:
      - groupName: engines
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *labelled
          spec:
            automountServiceAccountToken: false
            securityContext: *user
            containers:
              - name: engine
                image: vllm-voxtalker-ray:0.2.0
                resources:
                  requests: {cpu: "8", memory: 32Gi}
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
                securityContext: *confined
                volumeMounts: *mounts
            volumes: *volumes
---
# Whoever can reach a Ray cluster can run code in it. Let in only its own pods and the operator.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: voxtalker-dataset
spec:
  podSelector:
    matchLabels: {app: voxtalker-dataset}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: voxtalker-dataset}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
