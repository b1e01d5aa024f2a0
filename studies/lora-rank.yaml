# Does capacity help in training, and on held-out tasks? Alpha stays at 32, so the best learning rate varies little.
game: golf
preset: cpu
grid:
  policy.rank: [2, 8, 32, 128]
