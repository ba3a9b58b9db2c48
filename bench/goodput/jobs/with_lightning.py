"""Lightning, with a validation of under a second that comes often, and its own ModelCheckpoint."""

import clock  # isort: skip

from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(512, 8192), nn.GELU(), nn.Linear(8192, 512))

    def training_step(self, batch):
        return (self.network(batch) - batch).square().mean()

    def validation_step(self, batch):
        self.log("error", (self.network(batch) - batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

    def on_train_batch_start(self, *_):
        clock.fail_once(self.global_step, at=270)
        clock.turns_to("Training", self.global_step + 1)

    def on_validation_start(self):
        if not self.trainer.sanity_checking:
            clock.turns_to("Evaluating")

    def on_save_checkpoint(self, _):
        clock.turns_to("Checkpointing", self.global_step)


clock.join()
saving = ModelCheckpoint(".", "state", every_n_train_steps=50, enable_version_counter=False)
lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_steps=400,
    val_check_interval=20,
    callbacks=[saving],
    logger=False,
    enable_progress_bar=False,
).fit(
    Model(),
    DataLoader(torch.randn(60_000, 512), batch_size=64),
    DataLoader(torch.randn(4096, 512), batch_size=128),
    ckpt_path="state.ckpt" if Path("state.ckpt").exists() else None,
)
clock.turns_to("Other")
