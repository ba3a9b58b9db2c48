apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llama
spec:
  nprocPerNode: "8"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/ml/llama:1
              command: [torchrun, train.py]
              resources: {limits: {nvidia.com/gpu: 8}}
    Worker:
      replicas: 3
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/ml/llama:1
              command: [torchrun, train.py]
              resources: {limits: {nvidia.com/gpu: 8}}
