# Built-in tasks with a small model: under ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 24
seats:
  coder:
    max_tokens: 56
    temperature: 0.7
rollout:
  tasks: 10
  group_size: 6
learn:
  learning_rate: 4e-4
  schedule: linear
eval:
  every: 12
show:
  every: 6
  count: 1
