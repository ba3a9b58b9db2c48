{{- if .Values.crds.install }}
# Generated from core/rankscope/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profileschedules.rankscope.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: rankscope.dev
  scope: Namespaced
  names:
    kind: ProfileSchedule
    listKind: ProfileScheduleList
    plural: profileschedules
    singular: profileschedule
    shortNames:
    - profsched
    categories:
    - rankscope
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Schedule
      type: string
      jsonPath: .spec.schedule
    - name: Zone
      type: string
      jsonPath: .spec.timeZone
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Last
      type: date
      jsonPath: .status.lastTurn.time
    - name: Result
      type: string
      jsonPath: .status.lastTurn.result
    - name: Regression
      type: string
      jsonPath: .status.conditions[?(@.type=="Regression")].status
    - name: Next
      type: string
      jsonPath: .status.nextScheduleTime
      priority: 1
    - name: Baseline
      type: string
      jsonPath: .status.baseline
      priority: 1
    - name: Verdict
      type: string
      jsonPath: .status.lastRun.verdict
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Creates a ProfileSession at each occurrence of a cron line, and compares each run with the last good
          one.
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
              schedule:
                description: A cron line of five fields, or @hourly, @daily, @weekly, @monthly or @yearly.
                maxLength: 200
                type: string
                x-kubernetes-validations:
                - message: must have five fields (minute, hour, day of the month, month, day of the week), or be @hourly,
                    @daily, @weekly, @monthly or @yearly; a zone belongs in timeZone
                  rule: self in ['@hourly', '@daily', '@midnight', '@weekly', '@monthly', '@yearly', '@annually'] || self.matches('^
                    *[^ ]+( +[^ ]+){4} *$')
                - message: the minute (field 1) must be *, or values and ranges in 0-59 with commas between them, each with
                    an optional /step
                  rule: '!self.matches(''^ *[^ ]+( +[^ ]+){4} *$'') || self.matches(''(?i)^ *([^ ]+ +){0}([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/[1-9][0-9]?)?(,([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/[1-9][0-9]?)?)*(
                    |$)'')'
                - message: the hour (field 2) must be *, or values and ranges in 0-23 with commas between them, each with
                    an optional /step
                  rule: '!self.matches(''^ *[^ ]+( +[^ ]+){4} *$'') || self.matches(''(?i)^ *([^ ]+ +){1}([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?(,([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?)*(
                    |$)'')'
                - message: the day of the month (field 3) must be *, or values and ranges in 1-31 with commas between them,
                    each with an optional /step
                  rule: '!self.matches(''^ *[^ ]+( +[^ ]+){4} *$'') || self.matches(''(?i)^ *([^ ]+ +){2}([*]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/[1-9][0-9]?)?(,([*]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/[1-9][0-9]?)?)*(
                    |$)'')'
                - message: the month (field 4) must be *, or values and ranges in 1-12 or JAN-DEC with commas between them,
                    each with an optional /step
                  rule: '!self.matches(''^ *[^ ]+( +[^ ]+){4} *$'') || self.matches(''(?i)^ *([^ ]+ +){3}([*]|(0?[1-9]|1[0-2])(-(0?[1-9]|1[0-2]))?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?(,([*]|(0?[1-9]|1[0-2])(-(0?[1-9]|1[0-2]))?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?)*(
                    |$)'')'
                - message: the day of the week (field 5) must be *, or values and ranges in 0-7 or SUN-SAT with commas between
                    them, each with an optional /step
                  rule: '!self.matches(''^ *[^ ]+( +[^ ]+){4} *$'') || self.matches(''(?i)^ *([^ ]+ +){4}([*]|(0?[0-7])(-(0?[0-7]))?|(sun|mon|tue|wed|thu|fri|sat)(-(sun|mon|tue|wed|thu|fri|sat))?)(/[1-9][0-9]?)?(,([*]|(0?[0-7])(-(0?[0-7]))?|(sun|mon|tue|wed|thu|fri|sat)(-(sun|mon|tue|wed|thu|fri|sat))?)(/[1-9][0-9]?)?)*(
                    |$)'')'
                - message: 'a range must run from low to high: write 22-23,0-2 for 22-2, and 6-7 for SAT-SUN'
                  rule: '!self.matches(''(?i)(^|[ ,])(0?1-0?[0-0]|0?2-0?[0-1]|0?3-0?[0-2]|0?4-0?[0-3]|0?5-0?[0-4]|0?6-0?[0-5]|0?7-0?[0-6]|0?8-0?[0-7]|0?9-0?[0-8]|11-1[0-0]|12-1[0-1]|13-1[0-2]|14-1[0-3]|15-1[0-4]|16-1[0-5]|17-1[0-6]|18-1[0-7]|19-1[0-8]|1[0-9]-[0-0]?[0-9]|21-2[0-0]|22-2[0-1]|23-2[0-2]|24-2[0-3]|25-2[0-4]|26-2[0-5]|27-2[0-6]|28-2[0-7]|29-2[0-8]|2[0-9]-[0-1]?[0-9]|31-3[0-0]|32-3[0-1]|33-3[0-2]|34-3[0-3]|35-3[0-4]|36-3[0-5]|37-3[0-6]|38-3[0-7]|39-3[0-8]|3[0-9]-[0-2]?[0-9]|41-4[0-0]|42-4[0-1]|43-4[0-2]|44-4[0-3]|45-4[0-4]|46-4[0-5]|47-4[0-6]|48-4[0-7]|49-4[0-8]|4[0-9]-[0-3]?[0-9]|51-5[0-0]|52-5[0-1]|53-5[0-2]|54-5[0-3]|55-5[0-4]|56-5[0-5]|57-5[0-6]|58-5[0-7]|59-5[0-8]|5[0-9]-[0-4]?[0-9]|feb-(jan)|mar-(jan|feb)|apr-(jan|feb|mar)|may-(jan|feb|mar|apr)|jun-(jan|feb|mar|apr|may)|jul-(jan|feb|mar|apr|may|jun)|aug-(jan|feb|mar|apr|may|jun|jul)|sep-(jan|feb|mar|apr|may|jun|jul|aug)|oct-(jan|feb|mar|apr|may|jun|jul|aug|sep)|nov-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct)|dec-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov)|mon-(sun)|tue-(sun|mon)|wed-(sun|mon|tue)|thu-(sun|mon|tue|wed)|fri-(sun|mon|tue|wed|thu)|sat-(sun|mon|tue|wed|thu|fri))([
                    ,/]|$)'')'
                - message: 'a step must be under 60 for minutes and under 24 for hours: cron starts to count again each hour
                    and day'
                  rule: '!self.matches(''^ *([^ ]*/[6-9][0-9]|[^ ]+ +[^ ]*/(2[4-9]|[3-9][0-9]))[ ,]'')'
                - message: that month has no such day
                  rule: '!self.matches(''(?i)^ *[^ ]+ +[^ ]+ +(3[01] +(0?2|feb)|31 +(0?[469]|11|apr|jun|sep|nov)) +[*] *$'')'
              timeZone:
                description: The zone that the line is read in, such as Europe/Berlin.
                maxLength: 64
                pattern: ^[A-Za-z][-+\w]*(/[-+\w]+){0,2}$
                type: string
                default: UTC
              suspend:
                description: Start no more runs. One that has begun goes on, and the occurrences that pass are not made up.
                type: boolean
                default: false
              successfulHistoryLimit:
                description: How many Succeeded ProfileSessions to keep. The baseline and the latest measured run stay regardless.
                maximum: 100
                minimum: 0
                type: integer
                default: 3
              failedHistoryLimit:
                description: How many Failed and PartiallySucceeded ProfileSessions to keep.
                maximum: 100
                minimum: 0
                type: integer
                default: 1
              findingsHistoryLimit:
                description: How many ProfileSessions with findings to keep beyond those two limits, so that quiet runs push
                  none out.
                maximum: 100
                minimum: 0
                type: integer
                default: 10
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
                              rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) &&
                                size(self.matchExpressions) > 0)
                            description: A label selector for pods of this namespace. Give this or workload.
                          minPods:
                            maximum: 1000000
                            minimum: 1
                            type: integer
                            description: Wait until this many pods are ready to profile. The default is the workload's size,
                              or 1 if that is unknown.
                          maxPods:
                            maximum: 1000000
                            minimum: 1
                            type: integer
                            description: Profile only a sample of this many pods, spread over the nodes.
                          timeout:
                            description: How long to wait for pods. After it the run goes on with those that are ready, or
                              fails if none is.
                            maxLength: 24
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 1s to 720h, written like 500ms, 5s or 1m30s
                              rule: self.matches(r'^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')
                                && duration(self) <= duration('720h')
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
                            required: &id001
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
                        description: Capture and inject nothing; only try the bucket and each pod's readiness, as rankscope
                          doctor does.
                      runId:
                        maxLength: 253
                        type: string
                        description: 'Any change of the spec starts a new run. This field does nothing else: change it to
                          capture again.'
                    required:
                    - target
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .window.duration
                      message: 'a torch window over 30s slows the job for that long; set window.allowLong: true if you mean
                        it'
                      rule: '!has(self.window.duration) || !self.window.duration.matches(r''^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'')
                        || duration(self.window.duration) <= duration(''30s'') || self.window.allowLong || (!has(self.collectors.torch)
                        && (has(self.collectors.pyspy) || has(self.collectors.xla) || has(self.collectors.nsys) || has(self.collectors.ascend)
                        || has(self.collectors.files) || has(self.collectors.gpuMetrics)))'
                    - fieldPath: .window.steps
                      message: ascend counts steps, and has no duration
                      rule: '!has(self.collectors.ascend) || has(self.window.steps)'
                    description: A ProfileSession's spec. Its baseline serves only until the schedule has a good run of its
                      own.
                required:
                - spec
                type: object
                description: The ProfileSession that each occurrence creates.
            required:
            - schedule
            - template
            type: object
            description: When to profile, and how.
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
                      description: Ready (the spec can be followed), Stalled (it cannot), or Regression (its reason is the
                        phase that grew).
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
                        required:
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
                description: The state of the schedule, for kubectl wait, Flux and Argo CD.
              nextScheduleTime:
                format: date-time
                type: string
                description: When the next occurrence is due. There is none while the schedule is suspended or stalled.
              lastTurn:
                properties:
                  time:
                    description: When it was due.
                    format: date-time
                    type: string
                  result:
                    type: string
                    description: Started, or why it was skipped. This release writes Started, JobNotRunning, LastRunNotEnded,
                      Missed, Refused; a later one may add to them.
                  message:
                    description: The same, in a sentence.
                    type: string
                required:
                - time
                - result
                - message
                type: object
                description: The latest occurrence, whether it ran or not.
              active:
                type: string
                description: The ProfileSession that has not ended.
              lastRun:
                properties:
                  name:
                    description: The ProfileSession's name.
                    type: string
                  phase:
                    type: string
                    description: How it ended. This release writes Pending, Capturing, Uploading, Succeeded, PartiallySucceeded,
                      Failed; a later one may add to them.
                  verdict:
                    type: string
                    description: Its answer, in a sentence.
                  url:
                    type: string
                    description: Its folder in the bucket.
                required:
                - name
                - phase
                type: object
                description: The latest ProfileSession to end.
              baseline:
                type: string
                description: The last good run, which the next is compared with.
              usualSteps:
                items:
                  properties:
                    run:
                      description: The ProfileSession, which may have been pruned.
                      type: string
                    stepMicros:
                      description: Its mean step.
                      type: integer
                    template:
                      description: The fingerprint of its template.
                      type: string
                  required:
                  - run
                  - stepMicros
                  - template
                  type: object
                maxItems: 10
                type: array
                description: The steps of the latest good runs, the newest first. A Regression has to stand out from them.
            type: object
            description: What became of the latest occurrence, and whether the job has become slower.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 52 characters, as for a CronJob
          rule: size(self.metadata.name) <= 52
{{- end }}
