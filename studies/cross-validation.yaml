# How much the result depends on which tasks validate.
game: golf
preset: cpu
seeds: [0]
folds: 5
