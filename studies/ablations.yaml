# What each aid adds to golf. Every variant is compared with the first, seed by seed.
game: golf
preset: demo
settings:
  steps: 60
  eval.limit: null
variants:
  everything:
  no warm start: {warm_start.steps: 0}
  no KL: {learn.beta: 0}
  no entropy bonus: {learn.entropy_bonus: 0}
  no replay: {rollout.replay: 0}
  no partial credit: {game.partial: 0}
  no reward for brevity: {game.brevity: 0}
  no summary in the prompt: {game.summary: false}
  GRPO: {algorithm: grpo}
