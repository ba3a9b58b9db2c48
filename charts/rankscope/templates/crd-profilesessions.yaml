{{- if .Values.crds.install }}
# Generated from core/rankscope/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profilesessions.rankscope.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: rankscope.dev
  scope: Namespaced
  names:
    kind: ProfileSession
    listKind: ProfileSessionList
    plural: profilesessions
    singular: profilesession
    shortNames:
    - prof
    categories:
    - rankscope
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Pods
      type: integer
      jsonPath: .status.pods.captured
    - name: Matched
      type: integer
      jsonPath: .status.pods.matched
    - name: Ranks
      type: integer
      jsonPath: .status.ranks
    - name: Verdict
      type: string
      jsonPath: .status.verdict
    - name: URL
      type: string
      jsonPath: .status.url
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Profiles every rank of a training job in one window, and puts the traces in a bucket.
        properties:
          apiVersion:
            type: string
            description: The versioned schema of this object.
          kind:
            type: string
            description: The kind of this object.
          metadata:
            type: object
          spec:
            properties:
              target:
                properties:
                  workload:
                    properties:
                      kind:
                        enum:
                        - Job
                        - PyTorchJob
                        - MPIJob
                        - JobSet
                        - TrainJob
                        - LeaderWorkerSet
                        - RayCluster
                        - RayJob
                        - VolcanoJob
                        - HyperPodPyTorchJob
                        - SkyCluster
                        - SlurmJob
                        - Rendezvous
                        - StatefulSet
                        - Deployment
                        - Pod
                        type: string
                        description: The workload's kind. Volcano's Job is VolcanoJob, or Job with Volcano's apiVersion.
                      name:
                        description: The workload's name, or a Slurm job's number. It need not exist yet.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      apiVersion:
                        maxLength: 253
                        type: string
                        description: Only tells Volcano's Job (batch.volcano.sh/v1alpha1) from the built-in one.
                    required:
                    - kind
                    - name
                    type: object
                    description: A workload of this namespace, whose pods are profiled. Give this or selector.
                  selector:
                    properties:
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        maxProperties: 64
                        type: object
                        description: Labels that a pod must have, with these values.
                      matchExpressions:
                        items:
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              pattern: ^([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                              description: How the label relates to the values.
                            values:
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 1024
                              type: array
                              description: The values, for In and NotIn.
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                        type: array
                        description: Further requirements, all of which must hold.
                    type: object
                    x-kubernetes-validations:
                    - message: an empty selector would take every pod of the namespace; give matchLabels or matchExpressions
                      rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions)
                        > 0)
                    description: A label selector for pods of this namespace. Give this or workload.
                  minPods:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: Wait until this many pods are ready to profile. The default is the workload's size, or 1
                      if that is unknown.
                  maxPods:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: Profile only a sample of this many pods, spread over the nodes.
                  timeout:
                    description: How long to wait for pods. After it the run goes on with those that are ready, or fails if
                      none is.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 720h, written like 500ms, 5s or 1m30s
                      rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self)
                        <= duration('720h')
                    default: 10m
                type: object
                x-kubernetes-validations:
                - message: give exactly one of workload and selector
                  rule: has(self.workload) != has(self.selector)
                - fieldPath: .minPods
                  message: minPods must not be greater than maxPods
                  rule: '!has(self.minPods) || !has(self.maxPods) || self.minPods <= self.maxPods'
                description: The pods to profile.
              window:
                properties:
                  duration:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 10m, written like 500ms, 5s or 1m30s
                      rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self)
                        <= duration('10m')
                    description: How long to collect. With neither duration nor steps it is 5s, or longer until two whole
                      steps fit.
                  steps:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: Collect this many iterations of the job instead, the same ones on every rank.
                  stepsTimeout:
                    description: The longest that a window by steps may take. Its first step must come in a fifth of it.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 10m, written like 500ms, 5s or 1m30s
                      rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self)
                        <= duration('10m')
                    default: 5m
                  delay:
                    description: Wait until each container's first trainer process is this old, and past its first steps.
                      0s waits for neither.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 720h, written like 500ms, 5s or 1m30s
                      rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s') && duration(self)
                        <= duration('720h')
                    default: 10s
                  warmup:
                    description: Run the profiler this long before the window, and discard that.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 10m, written like 500ms, 5s or 1m30s
                      rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s') && duration(self)
                        <= duration('10m')
                    default: 2s
                  allowLong:
                    description: Allow a torch window over 30s or 500 steps. The trace still ends when the trainer has no
                      memory to spare.
                    type: boolean
                    default: false
                type: object
                x-kubernetes-validations:
                - fieldPath: .steps
                  message: give duration or steps, not both
                  rule: '!(has(self.duration) && has(self.steps))'
                - fieldPath: .steps
                  message: over 500 steps slow the job for long, and cannot be cancelled; set allowLong if you mean it
                  rule: '!has(self.steps) || self.steps <= 500 || self.allowLong'
                description: When to collect, and for how long.
                default:
                  stepsTimeout: 5m
                  delay: 10s
                  warmup: 2s
                  allowLong: false
              collectors:
                properties:
                  torch:
                    properties:
                      shapes:
                        description: Record the shapes of each operator's inputs.
                        type: boolean
                        default: false
                      stacks:
                        description: Record Python call stacks. This is the costliest option, in trace size and in step time.
                        type: boolean
                        default: false
                      memory:
                        description: Record each allocation of tensor memory. This takes torch.profiler, and so the probe.
                        type: boolean
                        default: false
                      flops:
                        description: Estimate each operator's floating-point operations, which implies shapes. This takes
                          torch.profiler too.
                        type: boolean
                        default: false
                      modules:
                        description: Record the module hierarchy. Torch does this for TorchScript models only.
                        type: boolean
                        default: false
                      gpuBufferMB:
                        description: Host memory, in MB per process, for GPU events. Collection stops early when it is full.
                        maximum: 65536
                        minimum: 1
                        type: integer
                        default: 128
                      method:
                        enum:
                        - auto
                        - profiler
                        type: string
                        description: How to record. auto, the default, takes Kineto's daemon mode where that works; profiler
                          takes torch.profiler.
                    type: object
                    description: 'PyTorch''s profiler (Kineto): operators, kernels and collectives of every rank.'
                  pyspy:
                    properties:
                      rate:
                        description: Samples a second.
                        maximum: 1000
                        minimum: 1
                        type: integer
                        default: 50
                      native:
                        description: Add C and C++ frames. This pauses the process for each sample, and for as long as py-spy
                          itself is stalled.
                        type: boolean
                        default: false
                      container:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The container to look into. The default is the pod's default container, or else its first.
                    type: object
                    description: Python stacks of any running pod, through an ephemeral container. It finds the cause of a
                      hang.
                  xla:
                    properties:
                      port:
                        description: The port that the trainer gave to start_server.
                        maximum: 65535
                        minimum: 1
                        type: integer
                        default: 9012
                      processes:
                        description: How many processes of each pod run a server. They listen on consecutive ports, from port
                          up.
                        maximum: 16
                        minimum: 1
                        type: integer
                        default: 1
                      hostTracerLevel:
                        description: 'Detail on the host: 0 is none, 1 the user''s own annotations, 2 adds XLA''s costly operations,
                          3 the cheap ones.'
                        maximum: 3
                        minimum: 0
                        type: integer
                        default: 2
                      deviceTracerLevel:
                        description: 1 traces the TPUs or GPUs, and 0 does not.
                        maximum: 1
                        minimum: 0
                        type: integer
                        default: 1
                      pythonTracerLevel:
                        description: 1 records every Python call, which slows the trainer and makes the profile much larger.
                        maximum: 1
                        minimum: 0
                        type: integer
                        default: 0
                      hlo:
                        description: Include the compiled programs, which xprof's graph and memory viewers need.
                        type: boolean
                        default: true
                    type: object
                    description: The profiler server of JAX or PyTorch/XLA.
                  nsys:
                    properties:
                      trace:
                        items:
                          maxLength: 32
                          pattern: ^[a-z][-a-z0-9]*$
                          type: string
                        maxItems: 16
                        minItems: 1
                        type: array
                        description: The APIs to trace. The pod's rankscope.dev/nsys-trace fixes them at launch; the status
                          says if they differ.
                      cudaMemoryUsage:
                        type: boolean
                        description: Track GPU memory. The pod's rankscope.dev/nsys-cuda-memory-usage fixes it; the status
                          says if it differs.
                      gpuMetrics:
                        description: Sample the GPUs' counters, from one pod on each node. It needs SYS_ADMIN, or a driver
                          that lets any user.
                        type: boolean
                        default: false
                      nicMetrics:
                        description: Sample the network cards' counters, from one pod on each node.
                        type: boolean
                        default: false
                      cpuSampling:
                        description: Sample CPU stacks and context switches. It needs perf_event_open.
                        type: boolean
                        default: false
                    type: object
                    description: 'Nsight Systems. The pod must have been created with the annotation rankscope.dev/nsys: enabled.'
                  ascend:
                    properties:
                      level:
                        description: How much CANN records. Communication, which msprof-analyze compares across ranks, needs
                          Level1.
                        enum:
                        - Level0
                        - Level1
                        - Level2
                        type: string
                        default: Level1
                      aicMetrics:
                        description: The group of AI Core counters to record for each kernel.
                        enum:
                        - AiCoreNone
                        - PipeUtilization
                        - ArithmeticUtilization
                        - Memory
                        - MemoryL0
                        - MemoryUB
                        - ResourceConflictRatio
                        - L2Cache
                        type: string
                        default: AiCoreNone
                      startStep:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: The optimizer step to start at, counted in each process. Without it, the next; torch_npu
                          2.5.1 needs it.
                      shapes:
                        description: Record the shapes of each operator's inputs.
                        type: boolean
                        default: false
                      stacks:
                        description: Record Python call stacks.
                        type: boolean
                        default: false
                      memory:
                        description: Record allocations of tensor memory.
                        type: boolean
                        default: false
                      flops:
                        description: Record estimates of floating-point operations.
                        type: boolean
                        default: false
                      modules:
                        description: Record the module hierarchy.
                        type: boolean
                        default: false
                      parse:
                        description: Have torch_npu parse the data in the trainer's container, beside training. The viewers
                          need parsed data.
                        type: boolean
                        default: true
                      parseTimeout:
                        description: How long to wait for parsing. After that, the folders are delivered unparsed.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 30m, written like 500ms, 5s or 1m30s
                          rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self)
                            <= duration('30m')
                        default: 10m
                      exportType:
                        description: 'What parsing writes: JSON and CSV files, or SQLite databases.'
                        enum:
                        - text
                        - db
                        type: string
                        default: text
                    type: object
                    description: 'torch_npu''s profiler, by steps. The pod must have been created with rankscope.dev/ascend:
                      enabled.'
                  files:
                    properties:
                      globs:
                        description: Paths below $RANKSCOPE_OUTPUT_DIR. * stays within a name, ** spans folders, and a folder
                          brings all it holds.
                        items:
                          maxLength: 200
                          minLength: 1
                          pattern: ^[^/]
                          type: string
                        maxItems: 16
                        minItems: 1
                        type: array
                        default:
                        - '**'
                      onlyNew:
                        description: Leave out files that were last written before the window.
                        type: boolean
                        default: false
                      settle:
                        description: How long a file must stay unchanged to count as whole.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 5m, written like 500ms, 5s or 1m30s
                          rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self)
                            <= duration('5m')
                        default: 3s
                      timeout:
                        description: How long to wait after the window for files to become whole, or for the first to appear.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 0s to 30m, written like 500ms, 5s or 1m30s
                          rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s') && duration(self)
                            <= duration('30m')
                        default: 1m
                      maxFiles:
                        description: The most files to upload from one pod. The newest go first.
                        maximum: 1000
                        minimum: 1
                        type: integer
                        default: 500
                      compress:
                        description: Gzip plain torch traces on their way. No other file is ever changed.
                        type: boolean
                        default: true
                    type: object
                    description: What the job's own profiler writes into the shared folder.
                  gpuMetrics:
                    properties:
                      gpus:
                        description: Read dcgm-exporter. Turn it off to get only the network's counters, as on a cluster without
                          NVIDIA GPUs.
                        type: boolean
                        default: true
                      infiniband:
                        description: Read the counters of the InfiniBand and RoCE ports that each pod can see.
                        type: boolean
                        default: true
                    type: object
                    description: The GPUs' figures from dcgm-exporter, and network and InfiniBand counters.
                type: object
                x-kubernetes-validations:
                - fieldPath: .nsys
                  message: 'torch and nsys cannot run together: CUPTI takes one subscriber'
                  rule: '!(has(self.torch) && has(self.nsys))'
                - fieldPath: .nsys
                  message: 'xla and nsys cannot run together: CUPTI takes one subscriber'
                  rule: '!(has(self.xla) && has(self.nsys))'
                - fieldPath: .ascend
                  message: 'torch and ascend cannot run together: torch_npu takes Kineto''s variable for another profiler''s'
                  rule: '!(has(self.torch) && has(self.ascend))'
                - fieldPath: .ascend
                  message: 'nsys and ascend cannot run together: a pod is prepared for one of them'
                  rule: '!(has(self.nsys) && has(self.ascend))'
                description: The profilers to run. The default is torch alone.
                default:
                  torch:
                    flops: false
                    gpuBufferMB: 128
                    memory: false
                    modules: false
                    shapes: false
                    stacks: false
              destination:
                properties:
                  url:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations: &id003
                    - message: must be s3://bucket or gs://bucket, with an optional /prefix that has no space, . or .. part
                      rule: self.matches(r'^(s3|gs)://[a-z0-9][-a-z0-9._]*[a-z0-9](/\.*[^\s/.?#\\][^\s/?#\\]*)*/?$')
                    description: 'Where runs go: s3://bucket/prefix or gs://bucket/prefix. Without secretRef, only the chart''s
                      is allowed.'
                  secretRef:
                    properties:
                      name:
                        description: The object's name, in this namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required: &id001
                    - name
                    type: object
                    description: 'A Secret with the bucket''s keys. It must have the label rankscope.dev/storage: "true".'
                  endpoint:
                    maxLength: 512
                    pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                    type: string
                    description: The service's URL, if it is not AWS or Google. It must be the chart's own, or in its allowedEndpoints.
                  region:
                    maxLength: 63
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9]*$
                    type: string
                    description: The S3 bucket's region.
                type: object
                description: The bucket. The default is the chart's.
              baseline:
                properties:
                  name:
                    description: The object's name, in this namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required: *id001
                type: object
                description: A finished ProfileSession to compare with. A slower step gives a Regression finding.
              checkOnly:
                type: boolean
                description: Capture and inject nothing; only try the bucket and each pod's readiness, as rankscope doctor
                  does.
              runId:
                maxLength: 253
                type: string
                description: 'Any change of the spec starts a new run. This field does nothing else: change it to capture
                  again.'
            required:
            - target
            type: object
            x-kubernetes-validations:
            - fieldPath: .window.duration
              message: 'a torch window over 30s slows the job for that long; set window.allowLong: true if you mean it'
              rule: '!has(self.window.duration) || !self.window.duration.matches(r''^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'') ||
                duration(self.window.duration) <= duration(''30s'') || self.window.allowLong || (!has(self.collectors.torch)
                && (has(self.collectors.pyspy) || has(self.collectors.xla) || has(self.collectors.nsys) || has(self.collectors.ascend)
                || has(self.collectors.files) || has(self.collectors.gpuMetrics)))'
            - fieldPath: .window.steps
              message: ascend counts steps, and has no duration
              rule: '!has(self.collectors.ascend) || has(self.window.steps)'
            description: What to profile, and where to put it.
          status:
            properties:
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
                default: -1
              phase:
                type: string
                description: Where the run is. Succeeded means that every pod which holds a rank delivered, apart from maxPods.
                  This release writes Pending, Capturing, Uploading, Succeeded, PartiallySucceeded, Failed; a later one may
                  add to them.
              conditions:
                items:
                  properties:
                    type:
                      description: Complete (the run has ended, in any way), Ready (something was delivered), Reconciling
                        or Stalled.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    messageParts:
                      items:
                        properties:
                          code:
                            description: Which sentence it is. Text is one that has no code of its own. A later release may
                              add codes.
                            type: string
                          fields:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            description: The strings and numbers in that sentence, by name.
                        required: &id002
                        - code
                        type: object
                      type: array
                      description: The message as codes and fields.
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                description: The state of the run, for kubectl wait, Flux and Argo CD.
              requestedAt:
                format: date-time
                type: string
                description: When the controller took up this generation. spec.target.timeout counts from here.
              window:
                properties:
                  start:
                    description: When collection starts. By steps, it is when the ranks are asked.
                    format: date-time
                    type: string
                  end:
                    format: date-time
                    type: string
                    description: When collection ends. By steps, it is known once the ranks have finished.
                required:
                - start
                type: object
                description: The window, by the controller's clock.
              pods:
                properties:
                  matched:
                    description: Pods of the target that were neither finished nor being deleted.
                    type: integer
                    default: 0
                  selected:
                    description: Pods that were asked to capture.
                    type: integer
                    default: 0
                  captured:
                    description: Pods that delivered everything.
                    type: integer
                    default: 0
                type: object
                description: How many pods were matched, asked and captured.
              ranks:
                type: integer
                description: How many ranks were delivered.
              url:
                type: string
                description: The run's folder in the bucket. manifest.json there lists every pod and artifact.
              verdict:
                type: string
                description: 'The answer: the largest losses, and the first thing to do.'
              findings:
                items:
                  properties:
                    type:
                      type: string
                      description: What was found. This release writes Straggler, InputBound, CommunicationBound, LaunchBound,
                        Hang, Regression, Imbalance, StageImbalance, HostBound, SlowLink, Inefficiency, Crash, DeviceFault,
                        MemoryGrowth, WastedSteps, RoleBound; a later one may add to them.
                    cause:
                      type: string
                      description: The phase that it lies in. Host is time outside any operator. This release writes DataLoading,
                        Compute, Optimizer, Host, Communication, Unknown; a later one may add to them.
                    rank:
                      type: integer
                      description: The rank, if it is about one.
                    role:
                      type: string
                      description: The role that it is about, where the job has several.
                    pod:
                      type: string
                      description: That rank's pod.
                    node:
                      type: string
                      description: That rank's node.
                    percent:
                      type: integer
                      description: Its own share of a step, which no other finding has; for a Regression, the growth of the
                        step.
                    message:
                      description: The finding, in a sentence.
                      type: string
                    evidence:
                      description: The figures behind it.
                      type: string
                    nextStep:
                      description: What to do about it.
                      type: string
                    share:
                      type: number
                      description: The same as percent, from 0 to 1.
                    reason:
                      type: string
                      description: Finer than the cause, where it is known. This release writes GarbageCollection, Checkpoint,
                        Recompile, SequenceLength, Synchronization, PageableCopy, AllocatorChurn, UnfusedOptimizer, UnfusedAttention,
                        NoTensorCores, SmallMessages, GilContention, Throttled, NeverArrives, MismatchedCollective, StuckWorker,
                        NeverExits, Silent, Vanished, DeviceStopped, Exception, Signal, ExitCode, OutOfMemory, EccError, LinkError,
                        DeviceLost, DeviceError, SharedDevice, NonFiniteLoss, SkippedUpdates, SkippedBackward, UnevenWork;
                        a later one may add to them.
                    where:
                      properties:
                        function:
                          type: string
                          description: The function's name.
                        file:
                          type: string
                          description: The name of its file.
                        line:
                          type: integer
                          description: The line in that file.
                      type: object
                      description: The innermost frame of your own code in which the time is lost.
                    gpu:
                      properties:
                        index:
                          description: Its number, as the rank's torch counts.
                          type: integer
                        uuid:
                          type: string
                          description: As nvidia-smi -L prints it.
                      required:
                      - index
                      type: object
                      description: That rank's GPU, if the fault lies in it.
                    fault:
                      type: string
                      description: For a Crash or a Hang, whose fault it is. This release writes Code, Data, Limit, Hardware,
                        Cluster, Unknown; a later one may add to them.
                  required:
                  - type
                  - message
                  - evidence
                  - nextStep
                  type: object
                maxItems: 10
                type: array
                description: At most 10 findings, the costliest first. The report has the rest.
              lostShare:
                type: number
                description: What the job gains with every finding fixed, from 0 to 1. It counts those that are not listed
                  too.
              notes:
                items:
                  type: string
                type: array
                description: What limits the answer.
              noteParts:
                items:
                  items:
                    properties:
                      code:
                        description: Which sentence it is. Text is one that has no code of its own. A later release may add
                          codes.
                        type: string
                      fields:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: The strings and numbers in that sentence, by name.
                    required: *id002
                    type: object
                  type: array
                type: array
                description: Each note as codes and fields.
              stepMicros:
                type: integer
                description: The mean step time, in microseconds.
              throughput:
                properties:
                  samplesPerSecond:
                    description: Of all ranks, by the shapes of their DataLoaders' batches.
                    type: number
                  tokensPerSecond:
                    type: number
                    description: The same with padding, if the batches hold tokens.
                required:
                - samplesPerSecond
                type: object
                description: What the job trains on in a second, at that step time.
              stepPhases:
                properties:
                  dataLoading:
                    description: Waiting for a batch.
                    type: integer
                    default: 0
                  forward:
                    description: The forward pass, and operators outside the other phases.
                    type: integer
                    default: 0
                  backward:
                    description: The backward pass.
                    type: integer
                    default: 0
                  optimizer:
                    description: The optimizer.
                    type: integer
                    default: 0
                  collectives:
                    description: Collectives that computation does not hide.
                    type: integer
                    default: 0
                  host:
                    description: Outside any operator.
                    type: integer
                    default: 0
                type: object
                description: Where that step goes, in microseconds, on the rank that sets the pace.
              report:
                type: string
                description: The URL of report.html.
              results:
                items:
                  properties:
                    pod:
                      description: The pod's name.
                      type: string
                    node:
                      type: string
                      description: The pod's node.
                    outcome:
                      type: string
                      description: Captured, or the cause. While the phase is Pending, it is what the pod would get if the
                        wait ended now. This release writes Captured, NoRank, NotSampled, NotStarted, NotInjected, NotRunning,
                        Unreachable, NoProcess, TooYoung, Conflict, NotPrepared, Forbidden, ProfilerFailed, Busy, NoSpace,
                        MissedWindow, Empty, Incomplete, ProcessGone, PodGone, TimedOut, Unreadable, UploadFailed, Error;
                        a later one may add to them.
                    message:
                      type: string
                      description: What happened, and what to do about it.
                    messageParts:
                      items:
                        properties:
                          code:
                            description: Which sentence it is. Text is one that has no code of its own. A later release may
                              add codes.
                            type: string
                          fields:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            description: The strings and numbers in that sentence, by name.
                        required: *id002
                        type: object
                      type: array
                      description: The message as codes and fields.
                    ranks:
                      type: integer
                      description: How many of the pod's ranks were delivered.
                    url:
                      type: string
                      description: Where the pod's artifacts are.
                  required:
                  - pod
                  type: object
                maxItems: 64
                type: array
                description: The outcome of at most 64 pods, those with problems first.
              run:
                properties:
                  id:
                    description: 'The run''s name: the last part of url.'
                    type: string
                  planSha256:
                    description: The checksum of the run's plan.json, which a restarted controller resumes from.
                    type: string
                  destination:
                    properties:
                      url:
                        maxLength: 512
                        type: string
                        x-kubernetes-validations: *id003
                        description: 'Where runs go: s3://bucket/prefix or gs://bucket/prefix. Without secretRef, only the
                          chart''s is allowed.'
                      secretRef:
                        properties:
                          name:
                            description: The object's name, in this namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required: *id001
                        type: object
                        description: 'A Secret with the bucket''s keys. It must have the label rankscope.dev/storage: "true".'
                      endpoint:
                        maxLength: 512
                        pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                        type: string
                        description: The service's URL, if it is not AWS or Google. It must be the chart's own, or in its
                          allowedEndpoints.
                      region:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9]*$
                        type: string
                        description: The S3 bucket's region.
                    type: object
                    description: The destination that the run began with, since the spec may change under it.
                required:
                - id
                - planSha256
                type: object
                description: What the controller needs to resume the run after a restart.
            type: object
            description: What was expected, what arrived, and the cause of each difference.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
{{- end }}
