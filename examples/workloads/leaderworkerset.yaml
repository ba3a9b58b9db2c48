# With no leaderTemplate, the leader is made from the workerTemplate too.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llama
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        labels: {rankscope.dev/inject: enabled}
      spec:
        containers:
          - name: trainer
            image: registry.example.com/ml/llama:1
            command:
              - torchrun
              - --nnodes=$(LWS_GROUP_SIZE)
              - --nproc-per-node=8
              - --node-rank=$(LWS_WORKER_INDEX)
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - train.py
            resources: {limits: {nvidia.com/gpu: 8}}
