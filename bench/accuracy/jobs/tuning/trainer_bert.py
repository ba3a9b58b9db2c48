"""A small BERT that classifies sequences, under Hugging Face's Trainer."""

import torch
import transformers

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.tuning import extras
from bench.accuracy.jobs.tuning.data import VOCABULARY, Documents


class Reporting(transformers.TrainerCallback):
    def on_step_begin(self, *_, **__):
        plant.begin_step()

    def on_step_end(self, *_, **__):
        extras.after_step()


def trim_padding(_, arguments, inputs):
    return arguments, inputs | {"input_ids": plant.trim(inputs["input_ids"], 64)}


def main():
    plant.join(has_trainer=True)
    sizes = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 384}
    config = transformers.BertConfig(vocab_size=VOCABULARY, attention_probs_dropout_prob=0, **sizes)
    model = transformers.BertForSequenceClassification(config)
    model.register_forward_pre_hook(trim_padding, with_kwargs=True)
    model.bert.register_forward_pre_hook(extras.rebuild_position_table)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    optimizer.register_step_pre_hook(extras.update_moving_average)
    documents = Documents(18, 64)

    def collate(rows):
        tokens = torch.stack(rows)
        return {"input_ids": tokens, "labels": tokens[:, 0] % 2}

    arguments = transformers.TrainingArguments(
        str(plant.FOLDER / "out"),
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=documents.batch_size,
        max_steps=10**6,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    transformers.Trainer(
        model, arguments, collate, documents, callbacks=[Reporting()], optimizers=(optimizer, None)
    ).train()


if __name__ == "__main__":
    main()
