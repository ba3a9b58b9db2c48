"""Hugging Face's Trainer, which evaluates and then saves in one pause, with two batches to a step."""

import clock  # isort: skip

import torch
import transformers


class Clock(transformers.TrainerCallback):
    def on_step_begin(self, arguments, state, control, **_):
        clock.fail_once(state.global_step, at=170)
        clock.turns_to("Training", state.global_step + 1)

    def on_step_end(self, arguments, state, control, **_):
        if control.should_evaluate:
            clock.turns_to("Evaluating")

    def on_evaluate(self, arguments, state, control, **_):
        if control.should_save:
            clock.turns_to("Checkpointing", state.global_step)


def documents(count):
    return [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(8000, (count, 64))]


clock.join()
sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 3, "num_attention_heads": 4}
arguments = transformers.TrainingArguments(
    "saved",
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    max_steps=240,
    eval_strategy="steps",
    eval_steps=30,
    save_steps=60,
    prediction_loss_only=True,
    report_to="none",
    disable_tqdm=True,
)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=8000, **sizes))
trainer = transformers.Trainer(model, arguments, None, documents(4000), documents(300), callbacks=[Clock()])
trainer.train(resume_from_checkpoint=not clock.IS_FIRST_ATTEMPT)
clock.turns_to("Other")
