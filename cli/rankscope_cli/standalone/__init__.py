"""`rankscope run`: the adapters that give the state machine in rankscope.run a shell in place of Kubernetes.

Each launcher is three kinds of process, so that the first can always end with the command's exit code:

    rankscope run ── the command          launch.py, command.py, environment.py
          └── the profiler ── the agents   profiler.py

The profilers of one job elect a leader (election.py), which runs the machine and reaches every agent through the
shared folder (mailboxes.py, adapters.py). To the machine, each launcher is a pod.
"""
