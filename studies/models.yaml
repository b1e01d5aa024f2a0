# Size within one family, then another architecture with another tokenizer. Golf counts bytes, so rewards compare.
game: golf
preset: cpu
variants:
  SmolLM2 135M: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  SmolLM2 360M: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
  SmolLM2 1.7B: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
  GPT-2 124M: {model: openai-community/gpt2}
  Qwen2.5-Coder 0.5B: {model: Qwen/Qwen2.5-Coder-0.5B-Instruct}
