# Built-in tasks with small models: a few minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 36
game:
  decoder_instruction: Write a one-line Python function for the user's task.
seats:
  encoder:
    max_tokens: 48
  decoder:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 64
warm_start:
  steps: 10
  tasks: 6
rollout:
  tasks: 6
learn:
  learning_rate: 3e-4
  beta: 0.03
  minibatches: 2
eval:
  every: 12
  limit: 40
show:
  every: 6
  count: 1
hardware:
  micro_batch_tokens: 768
