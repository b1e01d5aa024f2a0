# A 1.5B base model against its untrained self, for one GPU.
model: Qwen/Qwen2.5-1.5B
steps: 200
rollout:
  tasks: 32
learn:
  beta: 0.05 # without it, one program that fools the predictor is soon written for every topic
eval:
  every: 20
