apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: moorage
          env:
            - {name: MOORAGE_REDIS, value: "rediss://redis:6379"}
            - {name: MOORAGE_REDIS_CA, value: /etc/moorage/ca.crt}
            - name: MOORAGE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
            - {name: MOORAGE_LISTEN, value: "0.0.0.0:7070"}
            - name: MOORAGE_ADVERTISE
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: MOORAGE_TLS_CERT, value: /etc/moorage/tls.crt}
            - {name: MOORAGE_TLS_KEY, value: /etc/moorage/tls.key}
          ports:
            - {name: grpc, containerPort: 7070}
