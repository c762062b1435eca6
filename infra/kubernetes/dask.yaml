# A Dask cluster, and a job that builds an n-gram model on it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: dask-scheduler}
spec:
  selector: {matchLabels: {app: dask-scheduler}}
  template:
    metadata: {labels: {app: dask-scheduler, dask: member}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: scheduler
          image: nextword
          command: [dask, scheduler, --port, "8786", --no-dashboard]
          readinessProbe: {tcpSocket: {port: 8786}}
          resources: {requests: {cpu: "1", memory: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: dask-scheduler}
spec:
  selector: {app: dask-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dask-worker}
spec:
  replicas: 8
  selector: {matchLabels: {app: dask-worker}}
  template:
    metadata: {labels: {app: dask-worker, dask: member}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: worker
          image: nextword
          command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --no-dashboard,
                    --preload, nextword_pipelines.worker]
          envFrom: [{secretRef: {name: nextword}}]
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 4Gi}}
---
# Dask runs any code that it is sent, so only its own pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dask}
spec:
  podSelector: {matchLabels: {dask: member}}
  ingress:
    - from: [{podSelector: {matchLabels: {dask: member}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: ngram}
spec:
  backoffLimit: 3 # a rerun skips finished tasks
  template:
    metadata: {labels: {dask: member}}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: driver
          image: nextword
          command: [nextword, ngram, "s3://bucket/corpus", --order, "5", --out, "s3://bucket/ngram",
                    --, --runner=DaskRunner, "--dask_client_address=tcp://dask-scheduler:8786"]
          envFrom: [{secretRef: {name: nextword}}]
          resources: {requests: {cpu: "1", memory: 4Gi}}
