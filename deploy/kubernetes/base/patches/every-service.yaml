apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      priorityClassName: moorage
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: moorage
          image: moorage
          command: [moorage]
          env:
            - {name: MOORAGE_METRICS_LISTEN, value: "0.0.0.0:9090"}
            - {name: MOORAGE_TLS_CA, value: /etc/moorage/ca.crt}
            - {name: MOORAGE_AUTH_FILE, value: /etc/moorage/tokens}
          ports:
            - {name: metrics, containerPort: 9090}
          # Over HTTP, since the kubelet's gRPC probes cannot speak TLS.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 15
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 15
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/moorage, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: services}
