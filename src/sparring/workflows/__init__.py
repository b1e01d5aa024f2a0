"""The jobs behind the commands. They join games to models, the learner and the run folder."""
