# The two images. docs/start/install.md says how to build and push them.
image:
  # Required. Where you pushed the two images: a host, and a path if there is one.
  registry: ""
  # The image of the controller and the webhook.
  operator:
    # Its name under the registry.
    repository: rankscope-operator
    # Empty means the chart's appVersion.
    tag: ""
    # sha256:...; pins the image whatever the tag says.
    digest: ""
  # The image added to training pods.
  sidecar:
    # Its name under the registry.
    repository: rankscope-sidecar
    # Empty means the chart's appVersion.
    tag: ""
    # sha256:...; pins the image whatever the tag says.
    digest: ""
  # For both images, in training pods too.
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace, for the operator's own pods. They must pull both images.
  pullSecrets: []

# Where traces go when a ProfileSession names no destination.
destination:
  # s3://bucket/prefix or gs://bucket/prefix. Empty means that every ProfileSession must bring its own.
  url: ""
  # The address of an S3 look-alike such as MinIO or Ceph. Training pods upload to it, so they must reach it.
  endpoint: ""
  # The bucket's region (S3).
  region: ""
  # A Secret in the release's namespace that holds the keys. Empty means the controller's own identity.
  secretName: ""
  # S3 server-side encryption: AES256, aws:kms or aws:kms:dsse. Empty means the bucket's default.
  serverSideEncryption: ""
  # The key for aws:kms and aws:kms:dsse.
  kmsKeyId: ""

# The endpoints that a ProfileSession may name. The controller connects to them from its own place in the
# network, so a tenant cannot choose freely.
allowedEndpoints: []

# The namespaces whose ProfileSessions may name a Secret. Empty means all, and lets the controller get (never
# list) Secrets everywhere. Each namespace listed here must exist.
secretNamespaces: []

# How long a run waits for uploads that are getting nowhere.
uploadPatienceSeconds: 300

# The life of the serving certificates, which the operator issues and renews itself.
certificateLifetimeSeconds: 7776000

# The container added to training pods.
sidecar:
  # They are fitted to the namespace's LimitRanges and quotas. In a Guaranteed pod they are made equal.
  resources:
    # What the scheduler sets aside. The memory is what a sidecar takes while it only watches.
    requests: {cpu: 50m, memory: 40Mi}
    # Bounds compression and analysis. There is no ephemeral-storage limit: passing one evicts the pod.
    limits: {cpu: "1", memory: 512Mi}
  # Set null where the platform assigns UIDs, as OpenShift does.
  runAsUser: 65532
  # Names of Secrets added to each injected pod's imagePullSecrets. They must exist in that pod's namespace.
  pullSecrets: []

# Which pods get the sidecar, and what their containers are given.
injection:
  # The probe runs in the trainer's Python. It starts Kineto only for a capture, and keeps exits and forks safe.
  #   auto or always: in every injected container, unless the pod is annotated rankscope.dev/guard: disabled
  #   annotation: only where the pod is annotated rankscope.dev/guard: enabled
  guard: auto
  # When the probe lets Kineto start: late, at the first capture, or early, when torch is imported.
  kinetoStart: late
  # Seconds that Kineto waits after torch is imported before it starts. null leaves torch's default.
  kinetoInitDelaySeconds: null
  # By default the probe tears CUPTI down after a capture where that is safe. true sets TEARDOWN_CUPTI=1, for the job's own profilers too.
  teardownCupti: false
  # The namespaces where a pod is injected merely because a ProfileSession targets it. Empty means all.
  # The label rankscope.dev/inject: enabled, on a pod or a namespace, works outside this list too.
  sessionNamespaces: []
  # Never injected, whatever the labels say; as are the release's namespace and Kubernetes' own three.
  excludedNamespaces: []

# Where the gpuMetrics collector finds NVIDIA's dcgm-exporter. The controller reads it, and keeps a target's own GPUs.
dcgmExporter:
  # The only namespace that is searched. Tenants must not be able to create pods in it.
  namespace: gpu-operator
  # Label selectors; a pod that matches any is an exporter. These are GPU Operator's and the exporter's own chart's.
  selectors: [app=nvidia-dcgm-exporter, app.kubernetes.io/name=dcgm-exporter]
  # The port of /metrics on those pods.
  port: 9400
  # How often it collects (its DCGM_EXPORTER_INTERVAL), which bounds the age of a value.
  intervalSeconds: 30

# What one namespace may hold. Anything beyond is refused in its status, with the reason LimitExceeded.
limits:
  # ProfileSessions that have not ended.
  sessions: 1000
  # ProfileSchedules.
  schedules: 500
  # ProfileWatches.
  watches: 100

# For the money in the reports of watched jobs.
price:
  # What one GPU costs for an hour. With 0, reports give only GPU-hours.
  gpuHour: 0
  # Its name, which is only printed.
  currency: USD

# Runs the ProfileSessions, schedules and watches.
controller:
  # One holds the Lease and works. The others stand by.
  replicas: 2
  # Where sidecars connect, on the pod and on its Service.
  port: 8443
  # The controller's identity.
  serviceAccount:
    # For IRSA (eks.amazonaws.com/role-arn) or Workload Identity (iam.gke.io/gcp-service-account).
    annotations: {}
  # The container's resources.
  resources:
    # What the scheduler sets aside.
    requests: {cpu: 100m, memory: 256Mi}
    # The memory is for a capture of 16,384 pods. No CPU limit: throttling would delay the start of a window.
    limits: {memory: 4Gi}
  # The pods' nodeSelector.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity. They are spread over nodes already.
  affinity: {}
  # The pods' PriorityClass.
  priorityClassName: ""
  # Annotations on the pods.
  podAnnotations: {}
  # More entries for the container's env, such as HTTPS_PROXY.
  extraEnv: []

# Injects the sidecar. While no replica is ready, pods are admitted as they are.
webhook:
  # It keeps no state, so any number will do.
  replicas: 2
  # On the pod and on its Service. A private GKE cluster's API server reaches only 443 and 10250.
  port: 10250
  # For an API server that cannot reach pods, as on EKS with an overlay network. It needs another port than 10250.
  hostNetwork: false
  # The port of the probes and of /metrics. With hostNetwork, it must be free on the nodes.
  healthPort: 8081
  # The longest that the creation of a pod waits for the webhook.
  timeoutSeconds: 4
  # The resources of the container, and of the init container that proves the sidecar's image.
  resources:
    # What the scheduler sets aside.
    requests: {cpu: 50m, memory: 128Mi}
    # No CPU limit: throttling would delay the creation of pods.
    limits: {memory: 512Mi}
  # The pods' nodeSelector.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity. They are spread over nodes already.
  affinity: {}
  # The pods' PriorityClass.
  priorityClassName: ""
  # Annotations on the pods.
  podAnnotations: {}
  # More entries for the container's env.
  extraEnv: []

# The last lines of output in the report of a crash or a hang.
podLogs:
  # Let the controller read pods' logs. Whoever may read a namespace's part of the bucket then sees those lines.
  enabled: true

# The py-spy collector.
pyspy:
  # Let the controller add ephemeral containers, for users who may do so themselves. Needs Kubernetes 1.30.
  enabled: true

# Both roles always serve /metrics on port 8081. These objects need the Prometheus Operator's CRDs.
metrics:
  # A ServiceMonitor, and a headless Service for it.
  serviceMonitor:
    # Whether to install them.
    enabled: false
    # How often to scrape.
    interval: 30s
    # More labels, for your Prometheus's serviceMonitorSelector.
    labels: {}
  # The alerts of docs/reference/metrics.md.
  prometheusRule:
    # Whether to install them.
    enabled: false
    # More labels, for your Prometheus's ruleSelector.
    labels: {}
    # Where a browser can read the bucket, such as https://profiles.example.com. Empty links to s3:// or gs://.
    reportUrlPrefix: ""
  # A ConfigMap with a Grafana dashboard. It needs no CRD.
  dashboard:
    # Whether to install it.
    enabled: false
    # The labels that Grafana's sidecar looks for.
    labels: {grafana_dashboard: "1"}

# The rights of your users.
rbac:
  # Let the built-in role view read Rankscope's three kinds of resource, and edit and admin change them.
  aggregate: true

# The CustomResourceDefinitions.
crds:
  # Install and upgrade them with the release. They stay after an uninstall.
  install: true
