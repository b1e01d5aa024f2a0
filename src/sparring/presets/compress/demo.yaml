# Built-in tasks with small models: a few minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 48
game:
  decoder_instruction: Write a one-line Python function for the user's task.
seats:
  encoder:
    max_tokens: 48
  decoder:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 56
warm_start:
  steps: 10
  tasks: 5
rollout:
  tasks: 5
learn:
  learning_rate: 4e-4
  scale_rewards: batch
  minibatches: 2
eval:
  every: 16
  limit: 40
show:
  every: 8
  count: 1
hardware:
  micro_batch_tokens: 768
