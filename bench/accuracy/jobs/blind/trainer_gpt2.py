"""A small GPT-2 under Hugging Face's Trainer, with gradient checkpointing and a dataset of single rows."""

import torch
import transformers

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.blind import chores
from bench.accuracy.jobs.blind.streams import SYMBOLS

LENGTH, ROWS = 64, 16


class Documents(torch.utils.data.Dataset):
    symbols = torch.randint(SYMBOLS, (512, 6 * LENGTH))

    def __len__(self):
        return 400_000

    def __getitem__(self, index):
        chores.parse_records(calls=ROWS)
        return dict.fromkeys(("input_ids", "labels"), self.symbols[index % len(self.symbols)])


class Chores(transformers.TrainerCallback):
    def on_step_begin(self, *_, **__):
        plant.begin_step()

    def on_step_end(self, *_, **__):
        chores.end_of_step()


def unpad(_, arguments, inputs):
    return arguments, inputs | dict.fromkeys(("input_ids", "labels"), plant.trim(inputs["input_ids"], LENGTH))


def main():
    plant.join(has_trainer=True)
    sizes = {"n_embd": 96, "n_layer": 2, "n_head": 3, "n_positions": 6 * LENGTH, "bos_token_id": 0, "eos_token_id": 0}
    drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=SYMBOLS, use_cache=False, **sizes, **drops))
    model.register_forward_pre_hook(unpad, with_kwargs=True)
    model.transformer.ln_f.register_forward_hook(chores.spectral_prior)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-6, fused=True)
    optimizer.register_step_pre_hook(chores.orthogonalise)
    arguments = transformers.TrainingArguments(
        str(plant.FOLDER / "out"),
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        gradient_checkpointing=True,
        per_device_train_batch_size=ROWS,
        max_steps=10**6,
        logging_steps=50,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=Documents(), callbacks=[Chores()], optimizers=(optimizer, None)
    )
    trainer.train()


if __name__ == "__main__":
    main()
