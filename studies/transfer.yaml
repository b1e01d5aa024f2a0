# Each variant never trains on one category of the built-in tasks, and is validated on all of them.
# Compositions hold crops, rotations and tilings, so they are left out with each.
game: golf
preset: cpu
variants:
  all categories:
  without crop: {data.hold_out: [crop, composition]}
  without rotation: {data.hold_out: [rotation, composition]}
  without tiling: {data.hold_out: [tiling, composition]}
  without composition: {data.hold_out: [composition]}
