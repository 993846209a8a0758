# All replicas mount these, so the storage class must offer ReadWriteMany, flock and atomic renames.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: voxtalker-voices
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: voxtalker-weights
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: voxtalker-kernels
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
