"""Language models as the trainer uses them: loading, sampling and scoring. Nothing here knows of games or rewards."""
