# MBPP with a small base model: under an hour on one CPU core.
model: HuggingFaceTB/SmolLM2-135M
tasks: mbpp
steps: 100
game:
  partial: 0.3 # a model this small seldom passes, and a group that ties teaches nothing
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
  every: 25
