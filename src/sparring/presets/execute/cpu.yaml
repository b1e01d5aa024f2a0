# MBPP with a small base model: under an hour on one CPU core.
model: HuggingFaceTB/SmolLM2-360M
tasks: mbpp
steps: 45
seats:
  coder:
    max_tokens: 80
    temperature: 0.7
rollout:
  tasks: 12
  group_size: 6
learn:
  learning_rate: 3e-4
  schedule: linear
eval:
  every: 15
