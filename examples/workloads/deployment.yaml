apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama
spec:
  replicas: 1
  selector:
    matchLabels: {app: llama}
  template:
    metadata:
      labels: {rankscope.dev/inject: enabled, app: llama}
    spec:
      containers:
        - name: trainer
          image: registry.example.com/ml/llama:1
          command: [torchrun, --standalone, --nproc-per-node=8, train.py]
          resources: {limits: {nvidia.com/gpu: 8}}
