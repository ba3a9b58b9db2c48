# Watches every job of the namespace for slowdowns, stragglers, hangs and crashes. A watch injects nothing:
# give the job's pod template, or its namespace, the label rankscope.dev/inject: enabled.
apiVersion: rankscope.dev/v1alpha1
kind: ProfileWatch
metadata:
  name: all
spec: {}
