# A small model: under ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 40
seats:
  X:
    max_tokens: 1
  O:
    max_tokens: 1
rollout:
  tasks: 16
learn:
  learning_rate: 3e-4
  schedule: linear
eval:
  every: 0
  limit: 100
show:
  every: 10
  count: 1
