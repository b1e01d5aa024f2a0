import gpu_checks
import train_step
from workloads import Shape, Workload


def test_the_benchmarks_play_the_lengths_that_they_state(tmp_path):
    workload = Workload(Shape("qwen2", 4096, 64, 2, 4, 2, 64), "cpu", 2, 4, 40, 6, target=1)
    model = workload.shape.save(tmp_path)
    row = train_step.measure(train_step.sparring_steps, workload, model, 1, True)
    assert (row["prompt_tokens"], row["completion_tokens"]) == (40, 6)
    assert row["seconds"] > 0 and row["logprob_gap"] < 0.01
    assert gpu_checks.worst(gpu_checks.parity(workload, model)) < 1e-4
