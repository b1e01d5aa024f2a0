# Built-in tasks with small models: about ten minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 28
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
  learning_rate: 3e-4
  beta: 0.03 # without it, a run this fast can collapse to one-word messages
  scale_rewards: batch
  minibatches: 2
eval:
  every: 14
  limit: 40
show:
  every: 7
  count: 1
hardware:
  micro_batch_tokens: 768
