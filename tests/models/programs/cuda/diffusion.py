"""A small Stable Diffusion pipeline of diffusers, with seeded weights: RESULT.npz."""

import sys

import numpy as np
import torch
from diffusers import (
    AutoencoderKL,
    EulerDiscreteScheduler,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
small = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}
unet = UNet2DConditionModel(
    sample_size=16,
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
    up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    cross_attention_dim=32,
    attention_head_dim=4,
    **small,
)
vae = AutoencoderKL(
    down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **small
)
scheduler = EulerDiscreteScheduler(steps_offset=1)
pipeline = StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)
prompt, negative = torch.randn(2, 1, 8, 32)
noise = torch.randn(1, 4, 16, 16)

pictures = {}
for name, dtype in {"float32": torch.float32, "float16": torch.float16}.items():
    pictures[name] = pipeline.to(device, dtype)(
        prompt_embeds=prompt.to(device, dtype),
        negative_prompt_embeds=negative.to(device, dtype),
        latents=noise.to(dtype),
        generator=torch.Generator(device).manual_seed(0),
        num_inference_steps=4,
        output_type="np",
    ).images
np.savez(sys.argv[1], **pictures)
