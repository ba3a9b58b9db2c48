"""A small Llama under Hugging Face's Trainer, with two batches a step and a log line every 20 steps."""

import torch
import transformers

from bench.accuracy.jobs import plant
from bench.accuracy.jobs.held_out import housekeeping
from bench.accuracy.jobs.held_out.sources import WORDS, Corpus


class Monitoring(transformers.TrainerCallback):
    monitor = housekeeping.Monitor()

    def on_step_begin(self, *_, **__):
        plant.begin_step()

    def on_step_end(self, *_, **__):
        self.monitor()


def drop_padding(_, arguments, inputs):
    return arguments, inputs | dict.fromkeys(("input_ids", "labels"), plant.trim(inputs["input_ids"], 56))


def main():
    plant.join(has_trainer=True)
    sizes = {"hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 384}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, use_cache=False, **sizes))
    model.register_forward_pre_hook(drop_padding, with_kwargs=True)
    model.lm_head.register_forward_pre_hook(lambda *_: housekeeping.refresh_codebook(calls=2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    optimizer.register_step_post_hook(housekeeping.project_weights)
    corpus = Corpus(56, calls=2)
    arguments = transformers.TrainingArguments(
        str(plant.FOLDER / "out"),
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=14,
        gradient_accumulation_steps=2,
        max_steps=10**6,
        logging_steps=20,
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    transformers.Trainer(
        model,
        arguments,
        data_collator=lambda rows: dict.fromkeys(("input_ids", "labels"), corpus(rows)),
        train_dataset=range(500_000),
        callbacks=[Monitoring()],
        optimizers=(optimizer, None),
    ).train()


if __name__ == "__main__":
    main()
