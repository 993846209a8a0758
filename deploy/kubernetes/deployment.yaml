apiVersion: apps/v1
kind: Deployment
metadata:
  name: voxtalker
spec:
  replicas: 2
  # One at a time, with no spare GPU. With one to spare, swap these two numbers.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  # A replica's drain and its successor's start must fit in this.
  progressDeadlineSeconds: 2100
  selector:
    matchLabels:
      app: voxtalker
  template:
    metadata:
      labels:
        app: voxtalker
    spec:
      # The preStop sleep, the drain, and then the exit.
      terminationGracePeriodSeconds: 145
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 2000
        fsGroup: 2000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: voxtalker
      containers:
        - name: speech
          image: vllm-voxtalker:0.2.0
          args:
            - openbmb/VoxCPM2
            - --shutdown-timeout=120
            - --disable-uvicorn-access-log
            - '--additional-config={"voxtalker": {"tenants_file": "/etc/voxtalker/tenants.yaml"}}'
          ports:
            - name: http
              containerPort: 8000
          # With no CPU limit, the server starts workers for up to 13 of the node's cores. On a busy
          # node it gets only its request, so request 13 to keep a fast card full.
          resources:
            requests:
              cpu: "8"
              memory: 16Gi
            limits:
              memory: 32Gi
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # Half an hour, as the first start downloads the weights.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # A dead engine ends the process by itself. This catches one that hangs.
          livenessProbe:
            httpGet: {path: /health_generate, port: http}
            periodSeconds: 30
            timeoutSeconds: 25
          lifecycle:
            # Every node stops sending work here before the server starts to refuse it.
            preStop:
              exec:
                command: [sleep, "10"]
          volumeMounts:
            - {name: voices, mountPath: /data}
            - {name: weights, mountPath: /weights}
            - {name: kernels, mountPath: /cache}
            # With a subPath, changes to the Secret would not arrive.
            - {name: tenants, mountPath: /etc/voxtalker, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: voices
          persistentVolumeClaim: {claimName: voxtalker-voices}
        - name: weights
          persistentVolumeClaim: {claimName: voxtalker-weights}
        - name: kernels
          persistentVolumeClaim: {claimName: voxtalker-kernels}
        - name: tenants
          secret: {secretName: voxtalker-tenants, defaultMode: 288} # 0440
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
