# MLflow, Dask and S3 on one machine, with ports on loopback only.
#
#   export AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 16) NEXTWORD_API_KEY=$(openssl rand -hex 16)
#   docker compose -f infra/compose.yaml up --detach
#   docker compose -f infra/compose.yaml run --rm -T job \
#       nextword ngram - --out s3://nextword/model \
#       -- --runner=DaskRunner --dask_client_address=tcp://scheduler:8786 < corpus.txt
#   MODEL=s3://nextword/model docker compose -f infra/compose.yaml up server
name: nextword

x-environment: &environment
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: nextword
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the S3 server}
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  MLFLOW_TRACKING_URI: http://mlflow:5000

x-nextword: &nextword
  image: nextword
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  environment: *environment

services:
  s3: # makes a bucket when it is first written to
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -ip=s3 -s3 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment: *environment
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  mlflow:
    <<: *nextword
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri sqlite:////data/mlflow.db --artifacts-destination /data/artifacts
    environment: {MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false", MLFLOW_MODEL_CATALOG_URI: ""}
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/data"]

  scheduler: # runs any code that it is sent, so it publishes no port
    <<: *nextword
    command: dask scheduler --port 8786 --no-dashboard

  worker:
    <<: *nextword
    command: dask worker tcp://scheduler:8786 --nthreads 1 --no-dashboard --preload nextword_pipelines.worker
    depends_on: [scheduler, s3]
    deploy: {replicas: 2}

  job:
    <<: *nextword
    profiles: [job]
    depends_on: [worker, mlflow]

  server:
    <<: *nextword
    profiles: [server]
    command: nextword serve ${MODEL:-models:/demo-lstm@champion} --host 0.0.0.0
    environment:
      <<: *environment
      NEXTWORD_API_KEY: ${NEXTWORD_API_KEY:-}
    ports: ["127.0.0.1:8000:8000"]
    depends_on: [mlflow, s3]

volumes:
  s3:
  mlflow:
