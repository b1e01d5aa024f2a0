# Built-in tasks with a small model: under ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 8
seats:
  golfer:
    max_tokens: 40
warm_start:
  steps: 50
  tasks: 4
  learning_rate: 1e-3
rollout:
  tasks: 6
  group_size: 4
  replay: 1
learn:
  learning_rate: 1e-4
eval:
  every: 0
  limit: 30
show:
  every: 4
  count: 1
