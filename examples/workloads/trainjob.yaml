# The pod template is the runtime's, so it is patched.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: llama
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    image: registry.example.com/ml/llama:1
    command: [torchrun, train.py]
    numNodes: 2
    resourcesPerNode: {limits: {nvidia.com/gpu: 8}}
  runtimePatches:
    - manager: rankscope.dev/user
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      metadata:
                        labels: {rankscope.dev/inject: enabled}
