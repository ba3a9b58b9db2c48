# Installs Rankscope from your copy of its repository. The Secret bucket-keys is made apart: see docs/start/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rankscope-system
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: rankscope
  namespace: rankscope-system
spec:
  interval: 1h
  url: https://git.example.com/ml/rankscope.git
  ref: {branch: main}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: rankscope
  namespace: rankscope-system
spec:
  interval: 10m
  releaseName: rankscope
  chart:
    spec:
      chart: ./charts/rankscope
      sourceRef: {kind: GitRepository, name: rankscope}
      reconcileStrategy: Revision # the default would wait for a new version in Chart.yaml
  install:
    remediation: {retries: 3}
  upgrade:
    remediation: {retries: 3}
  # The chart sets no caBundle, so the one that the operator writes needs no rule here.
  driftDetection: {mode: enabled}
  values:
    image: {registry: registry.example.com/ml}
    destination: {url: "s3://my-bucket/profiles", region: eu-west-1, secretName: bucket-keys}
