# A 1.5B base model, for one GPU.
model: Qwen/Qwen2.5-1.5B
steps: 400
rollout:
  tasks: 256
learn:
  schedule: linear
