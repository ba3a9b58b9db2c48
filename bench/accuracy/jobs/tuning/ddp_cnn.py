"""A convolutional classifier under DDP, with SGD and a loader that has a worker."""

import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.tuning import extras


class Images(torch.utils.data.IterableDataset):
    def __iter__(self):
        images, labels = torch.randn(64, 3, 32, 32), torch.randint(10, (64,))
        while True:
            extras.read_shard()
            chosen = torch.randint(64, (plant.batch_length(32),))
            yield images[chosen], labels[chosen]


def main():
    plant.join()
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    net = nn.Sequential(*layers, nn.Conv2d(32, 64, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    net.register_forward_pre_hook(extras.rebuild_position_table)
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    optimizer.register_step_pre_hook(extras.update_moving_average)
    for images, labels in torch.utils.data.DataLoader(Images(), batch_size=None, num_workers=1):
        with plant.step(model):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            extras.after_step()


if __name__ == "__main__":
    main()
