# Each variant never trains on one category of the built-in tasks, and is validated on all of them.
game: golf
preset: cpu
variants:
  all categories:
  without crop: {data.hold_out: [crop]}
  without rotation: {data.hold_out: [rotation]}
  without tiling: {data.hold_out: [tiling]}
  without composition: {data.hold_out: [composition]}
