# It reads voxtalker_load through prometheus-adapter: see ../prometheus/adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: voxtalker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: voxtalker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: voxtalker_load}
        # 1 is full. The rest carries the traffic that comes while a new replica starts.
        target: {type: AverageValue, averageValue: 600m}
  behavior:
    # A replica takes a minute or more to come back, and its sockets must reconnect when it goes.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
