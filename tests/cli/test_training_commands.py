import json

import pytest
from typer.testing import CliRunner

import jbias
from jbias._cli.main import app
from jbias._training.storage.locking import acquire_lock

RUN = "overcost --data digits --model-option hidden=[] --optimizer sgd --learning-rate 1 --batch-size 2000 --epochs 60"
SWEEP = """
epochs = 60
batch_size = 2000
imbalances = [0.5]
data = "digits"
models = [{ name = "mlp", hidden = [] }]
optimizers = [{ name = "sgd", learning_rate = 1.0 }]
"""


def jbias_command(line, *paths):
    return CliRunner().invoke(app, [*line.split(), *map(str, paths)])


def test_overcost_and_sweep_agree_and_keep_bars_off_standard_output(tmp_path):
    result = jbias_command(f"{RUN} --imbalance 0.5 --progress --json --out", tmp_path / "run")
    found, run = json.loads(result.stdout), jbias.load_run(tmp_path / "run")
    assert result.exit_code == 0 and "Training" in result.stderr
    assert found["overcost"] == run.overcost(0.9).to_dict() and found["history"]["epoch"] == list(range(1, 61))

    text = jbias_command(f"{RUN} --imbalance 0.5 --kappa 0.7 --kappa 0.8 --out", tmp_path / "run").stdout
    assert str(run.overcost([0.7, 0.8])) in text and "history.csv" in text
    refused = jbias_command(f"{RUN} --imbalance 0.5 --seed 1 --out", tmp_path / "run")
    assert refused.exit_code == 2 and "seed 0, not 1" in refused.stderr

    (tmp_path / "sweep.toml").write_text(SWEEP)
    result = jbias_command("sweep --json --progress --out", tmp_path / "runs", tmp_path / "sweep.toml")
    assert result.exit_code == 0 and "Sweep" in result.stderr
    assert json.loads(result.stdout)["experiments"][0]["overcosts"] == [found["overcost"]]
    assert run.overcost(0.9).brief in jbias_command("sweep --out", tmp_path / "runs", tmp_path / "sweep.toml").stdout


@pytest.mark.filterwarnings("ignore:Diverged")
def test_divergence_in_the_first_epoch_exits_with_1(tmp_path):
    (tmp_path / "sweep.toml").write_text(SWEEP.replace("1.0", "3e38"))
    result = jbias_command(f"{RUN} --imbalance 0.5 --learning-rate 3e38")
    assert result.exit_code == 1 and "Diverged in epoch 1" in result.stdout
    result = jbias_command("sweep --out", tmp_path / "runs", tmp_path / "sweep.toml")
    assert result.exit_code == 1 and "1 diverged" in result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("overcost --data mnist", "no data set 'mnist'"),
        ("overcost --data digits --model resnet", "no model called 'resnet'"),
        ("overcost --data digits --model resnet18", "shape"),
        ("overcost --data digits --kappa 90", "write 0.9"),
        ("overcost --data digits --epochs 0", "at least 1"),
        ("overcost --data digits --model-option hidden", "KEY=VALUE"),
        ("overcost --data digits --data-option imbalance=0.5", "--imbalance"),
        ("overcost --data digits --optimizer-option nesterov=False", "nesterov is the text 'False'"),
        ("overcost --data digits --model vgg11 --model-option batch_norm=no", "Write true or false"),
        ("sweep absent.toml --out runs", "absent.toml"),
        ("sweep broken.toml --out runs", "not valid TOML"),
        ("sweep empty.toml --out runs", "lacks data"),
        ("sweep empty.toml --out runs --cluster pbs", "'slurm' or 'local'"),
    ],
)
def test_a_mistake_exits_with_2(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.toml").write_text("epochs =")
    (tmp_path / "empty.toml").touch()
    result = jbias_command(line)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


def test_a_sweep_that_is_locked_out_of_every_run_exits_with_1(tmp_path):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    (run_directory := tmp_path / "runs" / "mlp--sgd--0.5--seed0").mkdir(parents=True)
    lock = acquire_lock(run_directory)
    result = jbias_command("sweep --out", tmp_path / "runs", tmp_path / "sweep.toml")
    lock.release()
    assert result.exit_code == 1 and "Nothing was trained" in result.stderr
