# SPIRAL with and without its baseline for each seat.
game: tictactoe
preset: demo
grid:
  spiral.baseline: [true, false]
