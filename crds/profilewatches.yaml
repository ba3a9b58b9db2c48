# Generated from core/rankscope/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profilewatches.rankscope.dev
spec:
  group: rankscope.dev
  scope: Namespaced
  names:
    kind: ProfileWatch
    listKind: ProfileWatchList
    plural: profilewatches
    singular: profilewatch
    shortNames:
    - profwatch
    categories:
    - rankscope
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Jobs
      type: integer
      jsonPath: .status.jobCount
    - name: Open
      type: integer
      jsonPath: .status.openIncidents
    - name: State
      type: string
      jsonPath: .status.summary
    - name: Latest
      type: date
      jsonPath: .status.incidents[0].start
    - name: Verdict
      type: string
      jsonPath: .status.incidents[0].verdict
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Follows every step of the namespace's jobs, and explains their slowdowns, hangs, crashes and faulty GPUs.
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
                description: Watch only the pods with these labels. The default is every prepared pod of the namespace.
              triggers:
                properties:
                  slowdown:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                      percent:
                        description: The least share of a step that counts. A job whose steps vary needs more.
                        maximum: 1000
                        minimum: 2
                        type: integer
                        default: 7
                    type: object
                    description: The step has become longer, and stays so.
                    default:
                      enabled: true
                      percent: 7
                  straggler:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                      percent:
                        description: The least share of a step that counts. A job whose steps vary needs more.
                        maximum: 1000
                        minimum: 2
                        type: integer
                        default: 7
                    type: object
                    description: One rank is later than its peers, also if it has been from the start.
                    default:
                      enabled: true
                      percent: 7
                  hang:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                      after:
                        description: The least time without progress. A job with long steps or long pauses gets more.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 10s to 24h, written like 500ms, 5s or 1m30s
                          rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('10s') &&
                            duration(self) <= duration('24h')
                        default: 20s
                    type: object
                    description: No rank makes progress.
                    default:
                      enabled: true
                      after: 20s
                  crash:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                    type: object
                    description: A rank has failed.
                    default:
                      enabled: true
                  deviceFault:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                    type: object
                    description: A rank's GPU reports errors, or stays throttled.
                    default:
                      enabled: true
                  memoryGrowth:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                    type: object
                    description: Memory or open files grow steadily towards their limit.
                    default:
                      enabled: true
                  wastedSteps:
                    properties:
                      enabled:
                        description: Whether this makes an incident.
                        type: boolean
                        default: true
                    type: object
                    description: The loss stays NaN or infinite, or a GradScaler skips every update.
                    default:
                      enabled: true
                type: object
                description: What makes an incident.
                default:
                  slowdown:
                    enabled: true
                    percent: 7
                  straggler:
                    enabled: true
                    percent: 7
                  hang:
                    after: 20s
                    enabled: true
                  crash:
                    enabled: true
                  deviceFault:
                    enabled: true
                  memoryGrowth:
                    enabled: true
                  wastedSteps:
                    enabled: true
              cooldown:
                description: The least time between two traces of one job. A hang is not traced, and does not wait.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 24h, written like 500ms, 5s or 1m30s
                  rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s') && duration(self)
                    <= duration('24h')
                default: 10m
              capturesPerDay:
                description: The most traces of one job in 24 hours, and as many looks at its hangs. Incidents are recorded
                  regardless.
                maximum: 100
                minimum: 0
                type: integer
                default: 6
              findingsHistoryLimit:
                description: How many ProfileSessions with findings to keep.
                maximum: 100
                minimum: 0
                type: integer
                default: 20
              historyLimit:
                description: How many other ProfileSessions to keep.
                maximum: 100
                minimum: 0
                type: integer
                default: 3
              survey:
                description: Also capture each job once when it has begun to train, to find what all of its ranks lose from
                  the start.
                type: boolean
                default: false
              template:
                properties:
                  metadata:
                    properties:
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        maxProperties: 64
                        type: object
                        description: Labels for each ProfileSession.
                      annotations:
                        additionalProperties:
                          type: string
                        maxProperties: 64
                        type: object
                        description: Annotations for each ProfileSession.
                    type: object
                    description: What each ProfileSession is marked with.
                  spec:
                    properties:
                      window:
                        properties:
                          duration:
                            maxLength: 24
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 1ms to 10m, written like 500ms, 5s or 1m30s
                              rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1ms')
                                && duration(self) <= duration('10m')
                            description: How long to collect. With neither duration nor steps it is 5s, or longer until two
                              whole steps fit.
                          steps:
                            maximum: 10000
                            minimum: 1
                            type: integer
                            description: Collect this many iterations of the job instead, the same ones on every rank.
                          stepsTimeout:
                            description: The longest that a window by steps may take. Its first step must come in a fifth
                              of it.
                            maxLength: 24
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 1s to 10m, written like 500ms, 5s or 1m30s
                              rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')
                                && duration(self) <= duration('10m')
                            default: 5m
                          delay:
                            description: Wait until each container's first trainer process is this old, and past its first
                              steps. 0s waits for neither.
                            maxLength: 24
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 0s to 720h, written like 500ms, 5s or 1m30s
                              rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s')
                                && duration(self) <= duration('720h')
                            default: 10s
                          warmup:
                            description: Run the profiler this long before the window, and discard that.
                            maxLength: 24
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 0s to 10m, written like 500ms, 5s or 1m30s
                              rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s')
                                && duration(self) <= duration('10m')
                            default: 2s
                          allowLong:
                            description: Allow a torch window over 30s or 500 steps. The trace still ends when the trainer
                              has no memory to spare.
                            type: boolean
                            default: false
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .steps
                          message: give duration or steps, not both
                          rule: '!(has(self.duration) && has(self.steps))'
                        - fieldPath: .steps
                          message: over 500 steps slow the job for long, and cannot be cancelled; set allowLong if you mean
                            it
                          rule: '!has(self.steps) || self.steps <= 500 || self.allowLong'
                        description: As in a ProfileSession. With no duration or steps, the watch chooses a window that holds
                          the loss.
                      collectors:
                        properties:
                          torch:
                            properties:
                              shapes:
                                description: Record the shapes of each operator's inputs.
                                type: boolean
                                default: false
                              stacks:
                                description: Record Python call stacks. This is the costliest option, in trace size and in
                                  step time.
                                type: boolean
                                default: false
                              memory:
                                description: Record each allocation of tensor memory. This takes torch.profiler, and so the
                                  probe.
                                type: boolean
                                default: false
                              flops:
                                description: Estimate each operator's floating-point operations, which implies shapes. This
                                  takes torch.profiler too.
                                type: boolean
                                default: false
                              modules:
                                description: Record the module hierarchy. Torch does this for TorchScript models only.
                                type: boolean
                                default: false
                              gpuBufferMB:
                                description: Host memory, in MB per process, for GPU events. Collection stops early when it
                                  is full.
                                maximum: 65536
                                minimum: 1
                                type: integer
                                default: 128
                              method:
                                enum:
                                - auto
                                - profiler
                                type: string
                                description: How to record. auto, the default, takes Kineto's daemon mode where that works;
                                  profiler takes torch.profiler.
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
                                description: Add C and C++ frames. This pauses the process for each sample, and for as long
                                  as py-spy itself is stalled.
                                type: boolean
                                default: false
                              container:
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                                description: The container to look into. The default is the pod's default container, or else
                                  its first.
                            type: object
                            description: Python stacks of any running pod, through an ephemeral container. It finds the cause
                              of a hang.
                          xla:
                            properties:
                              port:
                                description: The port that the trainer gave to start_server.
                                maximum: 65535
                                minimum: 1
                                type: integer
                                default: 9012
                              processes:
                                description: How many processes of each pod run a server. They listen on consecutive ports,
                                  from port up.
                                maximum: 16
                                minimum: 1
                                type: integer
                                default: 1
                              hostTracerLevel:
                                description: 'Detail on the host: 0 is none, 1 the user''s own annotations, 2 adds XLA''s
                                  costly operations, 3 the cheap ones.'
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
                                description: 1 records every Python call, which slows the trainer and makes the profile much
                                  larger.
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
                                description: The APIs to trace. The pod's rankscope.dev/nsys-trace fixes them at launch; the
                                  status says if they differ.
                              cudaMemoryUsage:
                                type: boolean
                                description: Track GPU memory. The pod's rankscope.dev/nsys-cuda-memory-usage fixes it; the
                                  status says if it differs.
                              gpuMetrics:
                                description: Sample the GPUs' counters, from one pod on each node. It needs SYS_ADMIN, or
                                  a driver that lets any user.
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
                            description: 'Nsight Systems. The pod must have been created with the annotation rankscope.dev/nsys:
                              enabled.'
                          ascend:
                            properties:
                              level:
                                description: How much CANN records. Communication, which msprof-analyze compares across ranks,
                                  needs Level1.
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
                                description: The optimizer step to start at, counted in each process. Without it, the next;
                                  torch_npu 2.5.1 needs it.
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
                                description: Have torch_npu parse the data in the trainer's container, beside training. The
                                  viewers need parsed data.
                                type: boolean
                                default: true
                              parseTimeout:
                                description: How long to wait for parsing. After that, the folders are delivered unparsed.
                                maxLength: 24
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration from 1s to 30m, written like 500ms, 5s or 1m30s
                                  rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')
                                    && duration(self) <= duration('30m')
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
                                description: Paths below $RANKSCOPE_OUTPUT_DIR. * stays within a name, ** spans folders, and
                                  a folder brings all it holds.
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
                                  rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')
                                    && duration(self) <= duration('5m')
                                default: 3s
                              timeout:
                                description: How long to wait after the window for files to become whole, or for the first
                                  to appear.
                                maxLength: 24
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration from 0s to 30m, written like 500ms, 5s or 1m30s
                                  rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('0s')
                                    && duration(self) <= duration('30m')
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
                                description: Read dcgm-exporter. Turn it off to get only the network's counters, as on a cluster
                                  without NVIDIA GPUs.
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
                        description: As in a ProfileSession.
                      destination:
                        properties:
                          url:
                            maxLength: 512
                            type: string
                            x-kubernetes-validations:
                            - message: must be s3://bucket or gs://bucket, with an optional /prefix that has no space, . or
                                .. part
                              rule: self.matches(r'^(s3|gs)://[a-z0-9][-a-z0-9._]*[a-z0-9](/\.*[^\s/.?#\\][^\s/?#\\]*)*/?$')
                            description: 'Where runs go: s3://bucket/prefix or gs://bucket/prefix. Without secretRef, only
                              the chart''s is allowed.'
                          secretRef:
                            properties:
                              name:
                                description: The object's name, in this namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                            description: 'A Secret with the bucket''s keys. It must have the label rankscope.dev/storage:
                              "true".'
                          endpoint:
                            maxLength: 512
                            pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                            type: string
                            description: The service's URL, if it is not AWS or Google. It must be the chart's own, or in
                              its allowedEndpoints.
                          region:
                            maxLength: 63
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9]*$
                            type: string
                            description: The S3 bucket's region.
                        type: object
                        description: As in a ProfileSession. The incidents go there too.
                      maxPods:
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        description: Profile only a sample of this many pods. A hang always takes all.
                    type: object
                    description: The fields window, collectors and destination of a ProfileSession, and maxPods. The target
                      is the job.
                    default: {}
                type: object
                description: The ProfileSession that an incident creates.
                default:
                  spec: {}
            type: object
            description: Which jobs to watch, and for what. It may be empty.
            default:
              triggers:
                crash:
                  enabled: true
                deviceFault:
                  enabled: true
                hang:
                  after: 20s
                  enabled: true
                memoryGrowth:
                  enabled: true
                slowdown:
                  enabled: true
                  percent: 7
                straggler:
                  enabled: true
                  percent: 7
                wastedSteps:
                  enabled: true
              cooldown: 10m
              capturesPerDay: 6
              findingsHistoryLimit: 20
              historyLimit: 3
              survey: false
              template:
                spec: {}
          status:
            properties:
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
                default: -1
              conditions:
                items:
                  properties:
                    type:
                      description: Ready (the spec is followed), Stalled (it cannot be), or Healthy (no job has an open incident
                        or has crashed).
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
                        required: &id001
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
                description: The state of the watch, for kubectl wait, Flux and Argo CD.
              summary:
                type: string
                description: The first few jobs, each with its state and its step.
              jobCount:
                type: integer
                description: How many jobs are watched.
              openIncidents:
                type: integer
                description: How many incidents have not ended.
              jobs:
                items:
                  properties:
                    workload:
                      properties:
                        kind:
                          description: The workload's kind.
                          type: string
                        name:
                          description: The workload's name.
                          type: string
                      required: &id002
                      - kind
                      - name
                      type: object
                      description: The job.
                    state:
                      type: string
                      description: Starting lasts until its step is learnt. Paused is a minute with no step and no hang. Unknown
                        is silence. This release writes Queued, Starting, Healthy, Paused, Slow, Straggling, Degraded, Hung,
                        Crashed, Ended, Unknown, Unwatched; a later one may add to them.
                    note:
                      type: string
                      description: What keeps its pods from starting. For an Unwatched job, the likely reason why no probe
                        has reported.
                    noteParts:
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
                        required: *id001
                        type: object
                      type: array
                      description: The note as codes and fields.
                    pods:
                      type: integer
                      description: How many of its pods have ranks.
                    podNames:
                      items:
                        type: string
                      type: array
                      description: The pods of a SlurmJob or a Rendezvous, which no label selects.
                    ranks:
                      type: integer
                      description: How many of its ranks are alive.
                    stepMicros:
                      type: integer
                      description: Its recent step time, in microseconds.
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
                      description: What it has trained on in a second, over about the last half minute.
                    loss:
                      properties:
                        share:
                          description: The share of the job's time that fixing it would gain, from 0 to 1. A capture's is
                            that of all its findings.
                          type: number
                        message:
                          description: The largest loss, in a sentence.
                          type: string
                        basis:
                          type: string
                          description: 'What it rests on: a capture, step times, the ranks'' arrivals, their waits for batches,
                            or stack samples. This release writes Capture, Steps, Arrivals, Loader, Samples; a later one may
                            add to them.'
                        time:
                          description: When its cause was last seen.
                          format: date-time
                          type: string
                        session:
                          type: string
                          description: The ProfileSession, for a capture.
                        url:
                          type: string
                          description: That run's folder in the bucket.
                        stepMicros:
                          type: integer
                          description: The job's step at that time. A capture no longer counts once the step has become shorter.
                        rank:
                          type: integer
                          description: The rank at fault, if one is.
                        node:
                          type: string
                          description: That rank's node.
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
                          description: As in a finding.
                      required:
                      - share
                      - message
                      - basis
                      - time
                      type: object
                      description: What its steps lose now, or lost by their samples when it ended. Only a capture shows every
                        kind of loss.
                    steps:
                      properties:
                        end:
                          description: The end of the last interval.
                          format: date-time
                          type: string
                        intervalSeconds:
                          description: The length of each interval.
                          type: integer
                        micros:
                          description: The mean step of each interval, the earliest first, between commas. It is empty where
                            no step is known.
                          type: string
                      required:
                      - end
                      - intervalSeconds
                      - micros
                      type: object
                      description: Its step times of up to the last 48 minutes.
                    goodput:
                      type: number
                      description: 'The share of its time in steps that were kept: Training over the sum of time.'
                    time:
                      additionalProperties:
                        type: integer
                      type: object
                      description: Its wall seconds by part, from Queued to Training and Other. A part with none is left out.
                    gpuHours:
                      additionalProperties:
                        type: number
                      type: object
                      description: The same parts, times the GPUs that it held in them.
                    timeSince:
                      format: date-time
                      type: string
                      description: When its workload was created. The parts of time add up to the time since then.
                    url:
                      type: string
                      description: Its folder in the bucket, which holds job.json and report.html.
                    roles:
                      items:
                        properties:
                          name:
                            description: Its kind, a Ray actor's class, a replicated job's name, or a pipeline's stage.
                            type: string
                          kind:
                            description: trainer, rollout, reward, or worker for one with no optimizer that was not seen to
                              run a model.
                            type: string
                          ranks:
                            description: How many ranks have it.
                            type: integer
                          idleShare:
                            type: number
                            description: The share of its latest minutes in which it waits for another role or a service.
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
                            description: The line at which it works most.
                          axes:
                            additionalProperties:
                              type: integer
                            type: object
                            description: For the first role, the size of each axis of its DeviceMesh.
                        required:
                        - name
                        - kind
                        - ranks
                        type: object
                      type: array
                      description: Its roles, the trainers first. A job whose ranks are all alike, with no mesh and no generation,
                        has none.
                    iteration:
                      properties:
                        seconds:
                          description: From one generation to the next.
                          type: number
                        generation:
                          description: The share of it in which the trainers generate, or wait for those that do.
                          type: number
                        training:
                          description: The share in their updates.
                          type: number
                        weightSync:
                          description: The share in which they hand out the weights.
                          type: number
                        other:
                          type: number
                          description: The rest, such as checkpoints and evaluations.
                      required:
                      - seconds
                      - generation
                      - training
                      - weightSync
                      type: object
                      description: For RL, how the trainers' latest minutes split into generation, training and weight sync.
                  required:
                  - workload
                  - state
                  type: object
                maxItems: 100
                type: array
                description: At most 100 jobs, those with trouble first, and then those that lose most.
              incidents:
                items:
                  properties:
                    id:
                      description: Its name, which is also that of its folder and its ProfileSession.
                      type: string
                    type:
                      type: string
                      description: What happened. This release writes Slowdown, Straggler, Hang, Crash, DeviceFault, MemoryGrowth,
                        WastedSteps; a later one may add to them.
                    workload:
                      properties:
                        kind:
                          description: The workload's kind.
                          type: string
                        name:
                          description: The workload's name.
                          type: string
                      required: *id002
                      type: object
                      description: The job.
                    start:
                      description: When it began, which is before it was noticed.
                      format: date-time
                      type: string
                    end:
                      format: date-time
                      type: string
                      description: When it ended. There is none while it lasts.
                    resolution:
                      type: string
                      description: How it ended. Withdrawn means that it was not what it seemed, as with a hang after which
                        steps resumed. This release writes Recovered, Withdrawn, BecameNormal, JobEnded, JobLeft, Superseded;
                        a later one may add to them.
                    verdict:
                      description: What is known of it, in a sentence.
                      type: string
                    rank:
                      type: integer
                      description: The rank at fault. Of several, the first.
                    role:
                      type: string
                      description: That rank's role, where the job has several.
                    pod:
                      type: string
                      description: That rank's pod.
                    node:
                      type: string
                      description: That rank's node.
                    cause:
                      type: string
                      description: As in a finding. This release writes DataLoading, Compute, Optimizer, Host, Communication,
                        Unknown; a later one may add to them.
                    reason:
                      type: string
                      description: As in a finding. This release writes GarbageCollection, Checkpoint, Recompile, SequenceLength,
                        Synchronization, PageableCopy, AllocatorChurn, UnfusedOptimizer, UnfusedAttention, NoTensorCores,
                        SmallMessages, GilContention, Throttled, NeverArrives, MismatchedCollective, StuckWorker, NeverExits,
                        Silent, Vanished, DeviceStopped, Exception, Signal, ExitCode, OutOfMemory, EccError, LinkError, DeviceLost,
                        DeviceError, SharedDevice, NonFiniteLoss, SkippedUpdates, SkippedBackward, UnevenWork; a later one
                        may add to them.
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
                      description: As in a finding.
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
                      description: As in a finding.
                    readings:
                      properties:
                        clockMhz:
                          type: integer
                          description: Its clock.
                        maxClockMhz:
                          type: integer
                          description: Its highest possible clock.
                        celsius:
                          type: integer
                          description: Its temperature.
                        watts:
                          type: integer
                          description: The power that it draws.
                        limitWatts:
                          type: integer
                          description: Its power limit.
                        uncorrected:
                          type: integer
                          description: Uncorrectable ECC errors since its last reset.
                        newCorrected:
                          type: integer
                          description: Corrected ECC errors in the last five minutes.
                        newPcieReplays:
                          type: integer
                          description: PCIe replays in that time.
                        newNvlinkErrors:
                          type: integer
                          description: NVLink errors in that time.
                        xids:
                          items:
                            type: integer
                          type: array
                          description: Its Xids in that time.
                      type: object
                      description: Of that GPU when it was blamed, if NVML showed any trouble.
                    share:
                      type: number
                      description: As in a finding. Until its capture, a Straggler's is by the ranks' arrivals.
                    fault:
                      type: string
                      description: For a Crash or a Hang, whose fault it is. This release writes Code, Data, Limit, Hardware,
                        Cluster, Unknown; a later one may add to them.
                    retryMayHelp:
                      type: boolean
                      description: Whether the same job may get through on another try. It is absent where the fault is Unknown.
                    beforeMicros:
                      type: integer
                      description: For a slowdown, the mean step before it.
                    duringMicros:
                      type: integer
                      description: The same when it was noticed.
                    growth:
                      properties:
                        resource:
                          type: string
                          description: What grows. This release writes HostMemory, DeviceMemory, SharedMemory, OpenFiles;
                            a later one may add to them.
                        isInWorkers:
                          type: boolean
                          description: True if it is in the rank's child processes, such as its loader's workers.
                        perSecond:
                          description: How fast, in bytes or in files.
                          type: number
                        grown:
                          description: By how much it had grown when this was last written.
                          type: integer
                        seconds:
                          description: In how long.
                          type: integer
                        secondsLeft:
                          type: integer
                          description: From then until the limit, with all that grow towards the same one.
                        limitAt:
                          format: date-time
                          type: string
                          description: When that is.
                      required:
                      - resource
                      - perSecond
                      - grown
                      - seconds
                      type: object
                      description: For a MemoryGrowth, its figures.
                    count:
                      type: integer
                      description: How often the same crash came, if more than once.
                    exception:
                      type: string
                      description: For a crash, the class of the exception that the rank at fault raised.
                    signature:
                      type: string
                      description: 'For a crash, what tells it from others: a hash of its kind, its line and its error without
                        the numbers.'
                    session:
                      type: string
                      description: The ProfileSession that captured it.
                    failedCaptures:
                      type: integer
                      description: How many of its captures were lost because the bucket could not be reached. Each is made
                        again.
                    explainedAt:
                      format: date-time
                      type: string
                      description: When the capture that gave the verdict was made.
                    capture:
                      type: string
                      description: Where that capture stands. It waits for the cooldown, the budget or the bucket. This release
                        writes Waiting, Running, Done; a later one may add to them.
                    note:
                      type: string
                      description: What limits the answer.
                    noteParts:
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
                        required: *id001
                        type: object
                      type: array
                      description: The note as codes and fields.
                    url:
                      type: string
                      description: Its folder in the bucket, which holds report.html and incident.json.
                    announced:
                      type: string
                      description: The last stage that an Event has reported, so that a restarted controller repeats none.
                    recovery:
                      properties:
                        belowMicros:
                          description: The step that counts as normal again.
                          type: integer
                        blocks:
                          description: How many blocks of about a second each mean is over.
                          type: integer
                        withPauses:
                          description: Whether single long steps count in it.
                          type: boolean
                      required:
                      - belowMicros
                      - blocks
                      - withPauses
                      type: object
                      description: How a restarted controller tells the end of a slowdown.
                    seemedLate:
                      type: integer
                      description: The rank whose arrivals are late, and are followed. The capture may have found another
                        at fault.
                  required:
                  - id
                  - type
                  - workload
                  - start
                  - verdict
                  type: object
                maxItems: 40
                type: array
                description: At most 40 incidents, the latest first. Those that have ended go first when there are more.
              url:
                type: string
                description: Its folder in the bucket, once it has more jobs or open incidents than it can list. watch.json
                  there has all.
              captures:
                items:
                  properties:
                    workload:
                      properties:
                        kind:
                          description: The workload's kind.
                          type: string
                        name:
                          description: The workload's name.
                          type: string
                      required: *id002
                      type: object
                      description: The job.
                    time:
                      description: When its ProfileSession was created.
                      format: date-time
                      type: string
                    forHang:
                      type: boolean
                      description: True if it was only to take stacks.
                    isSurvey:
                      type: boolean
                      description: True if spec.survey asked for it. The cooldown does not count it.
                  required:
                  - workload
                  - time
                  type: object
                maxItems: 200
                type: array
                description: The captures of the last 24 hours, which the cooldown and the budget count.
              updatedAt:
                format: date-time
                type: string
                description: When the controller last wrote this. While a job trains, it does so at least once a minute.
            type: object
            description: How each job is doing, and the latest incidents.
            default:
              observedGeneration: -1
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 63 characters
          rule: size(self.metadata.name) <= 63
