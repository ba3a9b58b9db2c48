"""The stand-in for the nodes: it runs every pod as local processes, from its spec alone.

One process acts as four Nodes, the scheduler, kube-proxy and DNS.

Area        Supported                                               Not supported
Scheduling  Spreading, nodeName, nodeSelector, gates, cordons       Affinity, taints, resource fit
Containers  Init, sidecar and ephemeral ones, restartPolicy         Images, resource limits, shareProcessNamespace,
            (a back-off of 0.25 s to 5 s), termination messages     a pod's activeDeadlineSeconds
Ending      Grace periods, forced deletion, preStop                 Eviction under pressure
Probes      httpGet, tcpSocket, exec                                grpc beyond its port, readiness gates
Variables   $(VAR), the downward API, Secrets, ConfigMaps, envFrom  Service links, other than the API server's
Volumes     emptyDir, hostPath, ConfigMap, Secret, downward API,    Persistent volumes; sizeLimit, except in memory
            projected tokens, subPath                               as root
Services    TCP to ready pods in turn, named ports, headless ones   UDP, node ports, EndpointSlices, NetworkPolicies
kubectl     All that the API server answers itself                  logs, exec, port-forward

With bubblewrap, a container has its own PID, UTS and mount namespaces, and as root also its user and capabilities.

tests/node runs on a real kubelet. Its containers start and end in the same order as here, with the same users.
That kubelet also does what this node never does: it kills all of a container's processes at its memory limit, gives an
evicted pod's containers no end time, and takes seconds between one container and the next.
"""
