# Numba must be able to write to its cache, so the image's compiled kernels are copied to a volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: copy-kernels
          image: moorage
          command: [cp, -R, /home/moorage/kernels/., /var/cache/moorage]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/moorage}
      containers:
        - name: moorage
          env:
            - {name: MOORAGE_CACHE_DIR, value: /var/cache/moorage}
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/moorage}
      volumes:
        - name: kernels
          emptyDir: {sizeLimit: 256Mi}
