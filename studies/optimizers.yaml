# Each optimiser under each schedule, with the steps to a validation reward. SGD's rate is a first guess: tune it too.
game: golf
preset: cpu
settings:
  eval.every: 10
variants:
  AdamW: {learn.optimizer: adamw}
  SGD: {learn.optimizer: sgd, learn.learning_rate: 0.01}
  Adafactor: {learn.optimizer: adafactor}
grid:
  learn.schedule: [constant, linear, cosine]
threshold: 0.5
