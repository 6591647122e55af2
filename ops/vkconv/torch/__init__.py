"""The `torch.compile` backend. An entry point registers it, and docs/pytorch.md describes it."""
