# MBPP with small models: one to two hours on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: mbpp
steps: 160
game:
  # Asked for more, this decoder spends its tokens on docstrings and passes no more tasks.
  decoder_instruction: Write a one-line Python function for the user's task.
seats:
  encoder:
    max_tokens: 48
  decoder:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 72
warm_start:
  steps: 40
  tasks: 8
learn:
  learning_rate: 2e-4
  schedule: linear
  beta: 0.03 # keeps the warm start's variety; without it a group's attempts soon all say the same
  minibatches: 2
eval:
  every: 20
