# MBPP with a 1.5B base model, for one GPU.
model: Qwen/Qwen2.5-1.5B
tasks: mbpp
steps: 200
seats:
  coder:
    temperature: 0.8
rollout:
  tasks: 32
eval:
  every: 20
