"""TRL's GRPO on a tiny random model. One process generates, and then makes four updates."""

import sys
import tempfile
import time

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

WORDS = ["<pad>", "<eos>", "<unk>", *(f"w{number}" for number in range(300))]


class Until(TrainerCallback):
    def on_train_begin(self, args, state, control, **more):
        self.began = time.monotonic()

    def on_step_end(self, args, state, control, **more):
        control.should_training_stop = time.monotonic() > self.began + float(sys.argv[1])


def main():
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, **sizes))
    generate, clock = model.generate, {"generation": 0.0}

    def timed(*args, **more):
        began = time.monotonic()
        answers = generate(*args, **more)
        clock["generation"] += time.monotonic() - began
        return answers

    model.generate = timed
    config = GRPOConfig(
        tempfile.mkdtemp(dir="."),
        per_device_train_batch_size=4,
        num_generations=4,
        steps_per_generation=4,
        max_completion_length=200,
        max_steps=100_000,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    GRPOTrainer(
        model,
        lambda completions, **more: [float(text.count("w1")) for text in completions],
        config,
        Dataset.from_dict({"prompt": [f"w{number} w{number + 1}" for number in range(256)]}),
        processing_class=tokenizer,
        callbacks=[until := Until()],
    ).train()
    print(f"generation share: {clock['generation'] / (time.monotonic() - until.began):.2f}", flush=True)


if __name__ == "__main__":
    main()
