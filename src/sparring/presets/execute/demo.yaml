# Built-in tasks with a small base model: under ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M
tasks: starter
steps: 20
game:
  partial: 0.3 # a model this small seldom passes, and a group that ties teaches nothing
seats:
  coder:
    max_tokens: 48
    temperature: 0.7
rollout:
  tasks: 8
  group_size: 6
learn:
  learning_rate: 4e-4
  schedule: linear
eval:
  every: 10
show:
  every: 5
  count: 1
