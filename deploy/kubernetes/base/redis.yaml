apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# It has no disruption budget: with one replica, that could only block every drain of its node.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/component: redis}
    spec:
      priorityClassName: moorage
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis
          command:
            - redis-server
            - /etc/redis/password.conf
            - --bind
            - 0.0.0.0
            - --port
            - "0"
            - --tls-port
            - "6379"
            - --tls-cert-file
            - /etc/redis/tls.crt
            - --tls-key-file
            - /etc/redis/tls.key
            - --tls-auth-clients
            - "no"
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --maxmemory-policy
            - noeviction
            # Half of the limit below, since rewriting its file can double what Redis uses.
            - --maxmemory
            - 2gb
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          # -e fails on an error, which is Redis's answer while it loads its data.
          startupProbe:
            exec: &ping
              command: [redis-cli, -e, -p, "6379", --tls, --cacert, /etc/redis/ca.crt, ping]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe: {exec: *ping, timeoutSeconds: 5}
          livenessProbe: {exec: *ping, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /etc/redis, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
