model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: mbpp
steps: 60
game:
  decoder_instruction: Write a one-line Python function for the user's task.
seats:
  encoder:
    max_tokens: 48
  decoder:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 72
warm_start:
  steps: 30
  tasks: 8
rollout:
  tasks: 8
learn:
  learning_rate: 2e-4
eval:
  every: 15
