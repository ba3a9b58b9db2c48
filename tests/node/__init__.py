"""The chart on a real kubelet, containerd, CNI and kube-proxy, with cgroup v2: `make e2e`.

Where Docker runs, the node is kind's, and kind must be installed. Elsewhere it is an emulated qemu guest, which needs
root on Debian 12. `python -m tests.node` keeps a node up until Ctrl-C, and the tests then use that one. Everything is
kept in $RANKSCOPE_NODE_DIR, or ~/.cache/rankscope/node.
"""
