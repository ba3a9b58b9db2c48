# sshd drops a worker's variables. So the launcher is injected too, and mpirun passes its copies on.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: llama
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          containers:
            - name: launcher
              image: registry.example.com/ml/llama:1
              command: [mpirun, -x, PYTHONPATH, python, train.py]
    Worker:
      replicas: 2
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          containers:
            - name: worker
              image: registry.example.com/ml/llama:1
              resources: {limits: {nvidia.com/gpu: 8}}
