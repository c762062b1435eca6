# Name your image here, make the secret that every pod reads, then `kubectl apply -k`:
#
#   kubectl create secret generic nextword --from-env-file=nextword.env
#
# nextword.env holds the AWS_* variables, MLFLOW_TRACKING_URI and NEXTWORD_API_KEY.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [dask.yaml, train.yaml, serve.yaml]
images:
  - {name: nextword, newName: registry.example.com/nextword, newTag: your-tag}
