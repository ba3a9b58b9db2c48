"""One small job, written as each launcher's users write it: launched.py LAUNCHER. Rank 1 is slow to load its data."""

import os
import sys
import time

os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

LOST_SECONDS = 0.2
FOR_EVER = 10**6


def decode_slowly():
    time.sleep(LOST_SECONDS)  # the planted line


class Samples(Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        if dist.get_rank() == 1:
            decode_slowly()
        return torch.ones(8)


def note_a_step():
    if os.path.exists("/control/raise"):
        raise ValueError("a bad sample")
    if os.path.exists("/control/exit"):
        os._exit(3)
    with open(f"/control/step-{dist.get_rank()}", "a") as file:
        file.write("\n")


def parts():
    model = nn.Linear(8, 8)
    return model, torch.optim.SGD(model.parameters(), lr=0.001), DataLoader(Samples())


def train(model, optimizer, loader, backward=torch.Tensor.backward):
    for _ in range(FOR_EVER):
        for batch in loader:
            optimizer.zero_grad()
            backward(model(batch).square().mean())
            optimizer.step()
            note_a_step()


def with_mpirun():
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{sys.argv[2]}", rank=rank, world_size=size)
    model, optimizer, loader = parts()
    train(nn.parallel.DistributedDataParallel(model), optimizer, loader)


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    train(*accelerator.prepare(*parts()), accelerator.backward)


def with_lightning():
    import lightning

    model, optimizer, loader = parts()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            note_a_step()
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            return optimizer

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=FOR_EVER, barebones=True)
    trainer.fit(Module(), loader)


def with_ray():
    import ray.train.torch

    def on_each_worker():
        model, optimizer, loader = parts()
        train(ray.train.torch.prepare_model(model), optimizer, ray.train.torch.prepare_data_loader(loader))

    ray.init(address=sys.argv[2], _node_ip_address=os.environ["POD_IP"])
    ray.train.torch.TorchTrainer(on_each_worker, scaling_config=ray.train.ScalingConfig(num_workers=2)).fit()


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"]()
