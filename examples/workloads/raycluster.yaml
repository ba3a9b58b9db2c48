# The head has no GPU, so it holds no rank and needs no sidecar.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: llama
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: head
            image: registry.example.com/ml/llama:1
  workerGroupSpecs:
    - groupName: gpus
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        metadata:
          labels: {rankscope.dev/inject: enabled}
        spec:
          containers:
            - name: worker
              image: registry.example.com/ml/llama:1
              resources: {limits: {nvidia.com/gpu: 8}}
