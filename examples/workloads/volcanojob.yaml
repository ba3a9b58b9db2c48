# The plugin sets MASTER_ADDR, and counts pods in RANK and WORLD_SIZE.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: llama
spec:
  schedulerName: volcano
  plugins:
    pytorch: [--master=master, --worker=worker]
  tasks:
    - name: master
      replicas: 1
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: registry.example.com/ml/llama:1
              command:
                - torchrun
                - --nnodes=$(WORLD_SIZE)
                - --nproc-per-node=8
                - --node-rank=$(RANK)
                - --master-addr=$(MASTER_ADDR)
                - train.py
              resources: {limits: {nvidia.com/gpu: 8}}
    - name: worker
      replicas: 1
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: registry.example.com/ml/llama:1
              command:
                - torchrun
                - --nnodes=$(WORLD_SIZE)
                - --nproc-per-node=8
                - --node-rank=$(RANK)
                - --master-addr=$(MASTER_ADDR)
                - train.py
              resources: {limits: {nvidia.com/gpu: 8}}
