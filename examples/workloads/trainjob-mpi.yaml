# For a runtime that starts its ranks with mpirun, as DeepSpeed's does. Its launcher trains too, so both are patched.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: llama
spec:
  runtimeRef: {name: deepspeed-distributed}
  trainer:
    image: registry.example.com/ml/llama:1
    command: [mpirun, -x, PYTHONPATH, python, train.py]
    numNodes: 2
    resourcesPerNode: {limits: {nvidia.com/gpu: 8}}
  runtimePatches:
    - manager: rankscope.dev/user
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: launcher
                template:
                  spec:
                    template:
                      metadata:
                        labels: {rankscope.dev/inject: enabled}
              - name: node
                template:
                  spec:
                    template:
                      metadata:
                        labels: {rankscope.dev/inject: enabled}
