# A small model against its untrained self: under ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 20
game:
  max_output: 30
seats:
  writer:
    max_tokens: 48
  predictor:
    max_tokens: 32
rollout:
  tasks: 4
  idle_weight: 1
learn:
  learning_rate: 3e-4
  beta: 0.05
eval:
  every: 0
  limit: 100
show:
  every: 5
  count: 1
