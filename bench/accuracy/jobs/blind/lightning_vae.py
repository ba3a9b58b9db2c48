"""A variational autoencoder of table rows under Lightning, with a schedule for the learning rate."""

import lightning
import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind import chores
from bench.accuracy.jobs.blind.streams import Objects

COLUMNS = 128


class Vae(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(COLUMNS, 256), nn.Mish(), nn.Linear(256, 64))
        self.decoder = nn.Sequential(nn.Linear(32, 256), nn.Mish(), nn.Linear(256, COLUMNS))
        self.temperature = chores.Temperature()

    def forward(self, rows):
        mean, log_spread = self.encoder(rows).chunk(2, -1)
        chores.spectral_prior()
        return self.decoder(mean + log_spread.exp() * torch.randn_like(mean)), mean.square().mean() - log_spread.mean()

    def on_train_batch_start(self, *_):
        plant.begin_step()

    def training_step(self, rows, _):
        made, divergence = self(rows)
        return nn.functional.huber_loss(made, rows) + self.temperature.scale_logits() * divergence

    def on_train_batch_end(self, *_):
        chores.end_of_step()

    def configure_optimizers(self):
        optimizer = torch.optim.RAdam(self.parameters(), lr=1e-6)
        optimizer.register_step_pre_hook(chores.orthogonalise)
        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.LinearLR(optimizer), "interval": "step"}]


def main():
    plant.join(has_trainer=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=plant.WORLD, strategy="ddp", max_steps=10**6, **quiet)
    trainer.fit(Vae(), Objects(64, 64, COLUMNS).loader())


if __name__ == "__main__":
    main()
