# Two servers that follow a registered model's champion.
apiVersion: apps/v1
kind: Deployment
metadata: {name: nextword}
spec:
  replicas: 2
  selector: {matchLabels: {app: nextword}}
  template:
    metadata: {labels: {app: nextword}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: server
          image: nextword
          command: [nextword, serve, "models:/lstm@champion", --host, 0.0.0.0, --port, "8000"]
          envFrom: [{secretRef: {name: nextword}}]
          startupProbe: {httpGet: {path: /health, port: 8000}, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          resources: {requests: {cpu: "2", memory: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: nextword}
spec:
  selector: {app: nextword}
  ports: [{port: 80, targetPort: 8000}]
