apiVersion: v1
kind: Service
metadata:
  name: voxtalker
spec:
  selector:
    app: voxtalker
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: voxtalker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app: voxtalker
