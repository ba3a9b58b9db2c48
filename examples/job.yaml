# An ordinary DDP job: 2 pods of 2 ranks each. Its script knows nothing of the profiler.
# Rank 3 has a slow data loader, for the verdict to find.
# It runs on CPUs as it is. For NCCL, give the container 2 GPUs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: train
data:
  train.py: |
    """Fits a small network to noisy readings of a sine wave, for TRAIN_SECONDS."""

    import os
    import time

    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.utils.data import DataLoader, Dataset, DistributedSampler

    FEATURES = 64


    class Readings(Dataset):
        """Samples held in memory, behind the delay that a slow file system would add."""

        def __init__(self, read_seconds):
            self.read_seconds = read_seconds
            self.inputs = torch.randn(8192, FEATURES)
            self.targets = self.inputs[:, :1].sin() + 0.1 * torch.randn(8192, 1)

        def __len__(self):
            return len(self.inputs)

        def __getitem__(self, index):
            if self.read_seconds:
                time.sleep(self.read_seconds)
            return self.inputs[index], self.targets[index]


    def batches(dataset):
        sampler = DistributedSampler(dataset)
        loader = DataLoader(dataset, batch_size=16, sampler=sampler)
        while True:
            yield from loader
            sampler.set_epoch(sampler.epoch + 1)


    def main():
        if torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        else:
            device = torch.device("cpu")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        torch.manual_seed(0)

        slow = os.environ.get("SLOW_LOADER_RANK") == str(dist.get_rank())
        dataset = Readings(read_seconds=0.004 if slow else 0)
        network = nn.Sequential(nn.Linear(FEATURES, 128), nn.GELU(), nn.Linear(128, 1)).to(device)
        model = nn.parallel.DistributedDataParallel(network)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        deadline = time.monotonic() + float(os.environ.get("TRAIN_SECONDS", "600"))

        for step, (inputs, targets) in enumerate(batches(dataset)):
            loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 50 == 0:
                print(f"rank {dist.get_rank()} step {step} loss {loss.item():.3f}", flush=True)
                # One rank decides, or the others would wait for it in their next all-reduce.
                finished = torch.tensor(int(time.monotonic() > deadline), device=device)
                dist.broadcast(finished, src=0)
                if finished:
                    break
        time.sleep(0.5)  # torch hangs or aborts at exit if gloo's thread has not freed the last tensor
        dist.destroy_process_group()


    if __name__ == "__main__":
        main()
---
# Gives the first pod the name train-0.train, where the ranks meet.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: trainer
          image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - --master-port=29500
            - /app/train.py
          env:
            - {name: TRAIN_SECONDS, value: "600"}
            # The rank, 0 to 3, whose data loading is slow. Leave it empty for a healthy job.
            - {name: SLOW_LOADER_RANK, value: "3"}
            - {name: OMP_NUM_THREADS, value: "1"}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
          volumeMounts:
            - {name: script, mountPath: /app}
      volumes:
        - name: script
          configMap: {name: train}
