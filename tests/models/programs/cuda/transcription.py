"""Whisper's `generate`, on a rising tone: RESULT.npz."""

import sys

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import vkconv

device = "cuda" if torch.cuda.is_available() else "cpu"
processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").to(device)
sound = np.sin(np.linspace(0, 150, 48000) ** 2) * np.sin(np.linspace(0, 20, 48000))
features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features.to(device)

moved = []


def note_transfers(*arguments):
    stats = vkconv.device().stats()
    moved.append(stats.bytes_uploaded + stats.bytes_downloaded)


model.proj_out.register_forward_hook(note_transfers)
length = {"min_new_tokens": 24, "max_new_tokens": 24}
made = model.generate(
    features, language="en", return_dict_in_generate=True, output_logits=True, **length
)
logits = torch.stack(made["logits"]).cpu()
np.savez(sys.argv[1], tokens=made["sequences"].cpu(), logits=logits, moved=np.diff(moved))
