model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: starter
steps: 40
seats:
  decoder:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 112
rollout:
  tasks: 8
learn:
  learning_rate: 2e-4
