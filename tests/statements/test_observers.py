from pathlib import Path

import pytest
import tensorflow as tf

from support import CLICKS, QUICK


def test_tensorboard_the_profiler_and_threads(db):
    row = db.row(f"""{CLICKS}; FROM clicks TO TRAIN DeepFM WITH {QUICK}, validation.split = 0.2,
        train.tensorboard = logs, train.profile_steps = [3, 5], train.intra_threads = 1,
        train.inter_threads = 1 LABEL clicked INTO m""")
    values = {
        value.tag: value
        for file in Path("logs/m").glob("*/events*")
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
    }
    assert values["validation/auc"].simple_value == pytest.approx(row["auc"], abs=0.01)
    assert 0 < values["train/loss"].simple_value < 1
    assert values["system/memory_mib"].simple_value > 100 and "system/cpu_percent" in values
    assert values["activations/1_Dense"].histo.min == 0, "a ReLU's output"
    (trace,) = Path("logs/m").glob("*/plugins/profile/*/*.xplane.pb")
    assert b"MatMul" in trace.read_bytes()
