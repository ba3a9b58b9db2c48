apiVersion: v1
kind: Pod
metadata:
  name: llama
  labels: {rankscope.dev/inject: enabled}
spec:
  restartPolicy: Never
  containers:
    - name: trainer
      image: registry.example.com/ml/llama:1
      command: [torchrun, --standalone, --nproc-per-node=8, train.py]
      resources: {limits: {nvidia.com/gpu: 8}}
