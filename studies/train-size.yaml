# How many tasks it takes. The validation tasks are the same for every size.
game: golf
preset: cpu
grid:
  data.train_size: [25, 100, 400, 784]
