"""transformers' `Trainer` on a small GPT-2, which then writes with beam search: RESULT.npz."""

import sys

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
ends = {"bos_token_id": 0, "eos_token_id": 0}
config = GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=2, **ends, **no_dropout)
model = GPT2LMHeadModel(config)
counts = [{"input_ids": row, "labels": row} for row in torch.arange(1, 49).unfold(0, 16, 1)[:32]]
arguments = TrainingArguments(
    "run", num_train_epochs=2, learning_rate=0.01, gradient_accumulation_steps=2, report_to="none"
)
trainer = Trainer(model, arguments, train_dataset=counts, eval_dataset=counts[:8])
losses = [trainer.train().training_loss, trainer.evaluate()["eval_loss"]]

saved = GPT2LMHeadModel.from_pretrained("run/checkpoint-4", device_map=arguments.device)
tokens = saved.generate(torch.tensor([[3, 4, 5]], device=saved.device), max_length=8, num_beams=2)
np.savez(sys.argv[1], losses=losses, tokens=tokens.cpu())
