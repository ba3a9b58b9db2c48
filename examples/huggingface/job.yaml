# Fine-tunes a small pretrained transformer with Hugging Face's Trainer: 2 pods of 1 rank, each with loader workers.
# Its script knows nothing of the profiler. See docs/guides/huggingface.md.
# Rank 1 has a slow tokeniser, for the verdict to find. It runs on CPUs as it is; for NCCL, give the container a GPU
# and drop --use_cpu.
apiVersion: v1
kind: ConfigMap
metadata:
  name: finetune
data:
  finetune.py: |
    """Learns from the opening of a paragraph which topic of Python's built-in help it belongs to."""

    import os
    from pydoc_data.topics import topics

    from torch.utils.data import Dataset
    from transformers import (
        AutoModelForSequenceClassification,
        AutoTokenizer,
        HfArgumentParser,
        Trainer,
        TrainingArguments,
    )

    MODEL = "sentence-transformers/all-MiniLM-L6-v2"


    class Paragraphs(Dataset):
        """Tokenises on demand, so in the loader's workers."""

        def __init__(self, reopen_tokenizer):
            self.reopen_tokenizer = reopen_tokenizer
            self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
            self.rows = [
                (paragraph, label)
                for label, text in enumerate(topics.values())
                for paragraph in text.split("\n\n")
                if len(paragraph) > 200
            ]

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            if self.reopen_tokenizer:
                # The planted mistake: the whole vocabulary is parsed again for each example.
                self.tokenizer = AutoTokenizer.from_pretrained(MODEL, local_files_only=True)
            text, label = self.rows[index]
            return {**self.tokenizer(text, truncation=True, padding="max_length", max_length=16), "label": label}


    def main():
        [args] = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
        dataset = Paragraphs(reopen_tokenizer=os.environ.get("SLOW_TOKENIZER_RANK") == str(args.process_index))
        model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(topics))
        # Only the top layer and the head learn, which keeps a step short on a CPU.
        model.bert.embeddings.requires_grad_(False)
        model.bert.encoder.layer[:-1].requires_grad_(False)
        Trainer(model=model, args=args, train_dataset=dataset).train()


    if __name__ == "__main__":
        main()
---
# Gives the first pod the name finetune-0.finetune, where the ranks meet.
apiVersion: v1
kind: Service
metadata:
  name: finetune
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: finetune
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    metadata:
      labels:
        rankscope.dev/inject: enabled
    spec:
      subdomain: finetune
      restartPolicy: Never
      containers:
        - name: trainer
          image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
          command:
            - sh
            - -c
            - >-
              pip install --quiet --disable-pip-version-check --break-system-packages
              'transformers>=5.27,<6' 'accelerate>=1.16' &&
              exec torchrun --nnodes=2 --nproc-per-node=1 --node-rank=$(JOB_COMPLETION_INDEX)
              --master-addr=finetune-0.finetune --master-port=29501
              /app/finetune.py --use_cpu --output_dir=/tmp/finetune --save_strategy=no
              --max_steps=5000 --logging_steps=5 --logging_first_step --disable_tqdm=true
              --per_device_train_batch_size=16 --dataloader_num_workers=2 --ddp_find_unused_parameters=false
          env:
            # The rank, 0 or 1, whose tokeniser is slow. Leave it empty for a healthy job.
            - {name: SLOW_TOKENIZER_RANK, value: "1"}
            - {name: HF_HUB_CACHE, value: /models}
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: PYTHONUNBUFFERED, value: "1"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: script, mountPath: /app}
            - {name: models, mountPath: /models}
      volumes:
        - name: script
          configMap: {name: finetune}
        - name: models
          emptyDir: {}
