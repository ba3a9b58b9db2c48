# Installs Rankscope from your copy of its repository. The Secret bucket-keys is made apart: see docs/start/install.md.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: rankscope
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ml/rankscope.git
    targetRevision: main
    path: charts/rankscope
    helm:
      releaseName: rankscope
      valuesObject:
        image: {registry: registry.example.com/ml}
        destination: {url: "s3://my-bucket/profiles", region: eu-west-1, secretName: bucket-keys}
  destination:
    server: https://kubernetes.default.svc
    namespace: rankscope-system
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
  # The operator writes this field.
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      name: rankscope
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
