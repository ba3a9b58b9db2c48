# It needs a headless Service named llama.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: llama
spec:
  replicas: 2
  serviceName: llama
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: llama}
  template:
    metadata:
      labels: {rankscope.dev/inject: enabled, app: llama}
    spec:
      containers:
        - name: trainer
          image: registry.example.com/ml/llama:1
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=8
            - --node-rank=$(INDEX)
            - --master-addr=llama-0.llama
            - train.py
          env:
            - name: INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
          resources: {limits: {nvidia.com/gpu: 8}}
