"""An image denoiser under Lightning, with gradient clipping, logging, a callback and a loader that has a worker."""

import lightning
import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.held_out import housekeeping
from bench.accuracy.jobs.held_out.sources import Clips


class Denoiser(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 32, 4, 2, 1), nn.GroupNorm(4, 32), nn.SiLU(), nn.Conv2d(32, 64, 3, 1, 1))
        self.up = nn.Sequential(nn.SiLU(), nn.Conv2d(64, 32, 3, 1, 1), nn.ConvTranspose2d(32, 3, 4, 2, 1))
        self.masks = housekeeping.Masks()

    def forward(self, images):
        codes = self.down(images)
        housekeeping.refresh_codebook()
        return self.up(codes)

    def training_step(self, images, _):
        loss = nn.functional.l1_loss(self(images + torch.randn_like(images)), images) * self.masks.mask_statistics()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.NAdam(self.parameters(), lr=1e-5)
        optimizer.register_step_post_hook(housekeeping.project_weights)
        return optimizer


class Monitoring(lightning.Callback):
    monitor = housekeeping.Monitor()

    def on_train_batch_start(self, *_):
        plant.begin_step()

    def on_train_batch_end(self, *_):
        self.monitor()


def main():
    plant.join(has_trainer=True)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=plant.WORLD,
        strategy="ddp",
        max_epochs=-1,
        gradient_clip_val=1,
        callbacks=[Monitoring()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Denoiser(), Clips(36, 3, 32, 32).loader())


if __name__ == "__main__":
    main()
