# Built-in tasks with a small model, and no aid after the warm start, to see what PPO adds.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 100
game:
  shorten: 0
seats:
  golfer:
    max_tokens: 40
warm_start:
  steps: 50
  tasks: 4
  learning_rate: 1e-3
rollout:
  tasks: 6
  group_size: 8
  idle_weight: 1
  replay: 0
learn:
  learning_rate: 2e-4
  schedule: linear
  beta: 0.3 # with much less, the model soon writes the same few programs for every task
  epochs: 1
  minibatches: 1
eval:
  every: 25
