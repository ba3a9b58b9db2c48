# The job for the sandbox, whose containers cannot download: they read the model from a folder of this machine.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: finetune
      spec:
        template:
          spec:
            containers:
              - name: trainer
                env:
                  - {name: HF_HUB_OFFLINE, value: "1"}
                  - {name: PIP_NO_INDEX, value: "1"}
            volumes:
              - name: models
                emptyDir: null
                hostPath: {path: /tmp/rankscope-models, type: Directory}
