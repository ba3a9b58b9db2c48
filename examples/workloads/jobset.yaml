apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llama
spec:
  replicatedJobs:
    - name: workers
      template:
        spec:
          completionMode: Indexed
          completions: 2
          parallelism: 2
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
                    - --nnodes=2
                    - --nproc-per-node=8
                    - --node-rank=$(JOB_COMPLETION_INDEX)
                    - --master-addr=llama-workers-0-0.llama
                    - train.py
                  resources: {limits: {nvidia.com/gpu: 8}}
