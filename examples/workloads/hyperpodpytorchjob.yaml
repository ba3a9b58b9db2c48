apiVersion: sagemaker.amazonaws.com/v1
kind: HyperPodPyTorchJob
metadata:
  name: llama
spec:
  nprocPerNode: "8"
  replicaSpecs:
    - name: pods
      replicas: 2
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          containers:
            - name: trainer
              image: registry.example.com/ml/llama:1
              command: [hyperpodrun, --nnodes=2, --nproc-per-node=8, train.py]
              resources: {limits: {nvidia.com/gpu: 8}}
