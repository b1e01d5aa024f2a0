# Each optimiser under each schedule, with the steps to a validation reward. The rates are first guesses: tune them too.
game: golf
preset: cpu
settings:
  eval.every: 10
variants:
  AdamW: {learn.optimizer: adamw}
  SGD: {learn.optimizer: sgd, learn.learning_rate: 0.01}
  Adafactor: {learn.optimizer: adafactor, learn.learning_rate: 0.01}
grid:
  learn.schedule: [constant, linear, cosine]
threshold: 0.5
