# Built-in tasks with a small model: under ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 14
game:
  shorten: 0.1
seats:
  golfer:
    max_tokens: 40
warm_start:
  steps: 70
  tasks: 4
  learning_rate: 1.5e-3
rollout:
  tasks: 6
  replay: 1
learn:
  learning_rate: 1e-4
  beta: 0.15
  epochs: 1
eval:
  every: 0
  limit: 50
show:
  every: 7
  count: 1
