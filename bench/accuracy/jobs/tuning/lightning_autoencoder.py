"""An autoencoder of token sequences, under Lightning's DDP strategy."""

import lightning
import torch
from torch import nn

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.tuning import extras
from bench.accuracy.jobs.tuning.data import VOCABULARY, Documents


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 128)
        self.layers = nn.Sequential(
            nn.Conv1d(128, 192, 5, padding=2), nn.GELU(), nn.Conv1d(192, 64, 3, padding=1), nn.Conv1d(64, VOCABULARY, 1)
        )

    def forward(self, tokens):
        extras.rebuild_position_table()
        return self.layers(self.embedding(tokens).transpose(1, 2))

    def training_step(self, tokens, _):
        tokens = plant.trim(tokens, 224)
        return nn.functional.cross_entropy(self(tokens), tokens)

    def on_train_batch_start(self, *_):
        plant.begin_step()

    def on_train_batch_end(self, *_):
        extras.after_step()

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=1e-5)
        optimizer.register_step_post_hook(extras.update_moving_average)
        return optimizer


def main():
    plant.join(has_trainer=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=plant.WORLD, strategy="ddp", max_epochs=-1, **quiet)
    trainer.fit(Autoencoder(), Documents(10, 224).loader())


if __name__ == "__main__":
    main()
