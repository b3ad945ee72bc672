"""Settings as people type them, and the order in which their sources count."""

import codecs
from pathlib import Path

import numpy as np
import pytest
from helpers import tiny_run

import surefoot
from surefoot.config import files
from surefoot.config.layers import gather
from surefoot.errors import ConfigError

SAMPLE = """\
# 月球着陆器
env: CartPole-v1
learning_rate: 3e-4  # 学习率
steps: 1e6
schedule_steps: 1_000_000
hidden: [32, 32]
critic: yes
out: 运行/第一次
env_kwargs:
  # sutton_barto_reward: true
"""
MEANT = {
    "env": "CartPole-v1",
    "learning_rate": 0.0003,
    "steps": 1_000_000,
    "schedule_steps": 1_000_000,
    "hidden": (32, 32),
    "critic": True,
    "out": Path("运行/第一次"),
    "env_kwargs": {},
}


def saved(content, name="设置.yaml"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.rstrip(),
        f"---\n{SAMPLE}...\n",
        SAMPLE.replace("1e6", '"1e6"').replace("3e-4", "'3.0E-4'"),
        SAMPLE.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + SAMPLE.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
    ],
    ids=["plain", "crlf", "no last newline", "markers", "quoted", "bom", "utf-16-le", "utf-16-be"],
)
def test_a_file_is_read_as_meant(content):
    settings = gather(None, saved(content), {}).settings
    assert settings == MEANT
    assert type(settings["steps"]) is int


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("learning_rat: 0.1", "设置.yaml.*Did you mean learning_rate"),
        ("gamma: 1.5", "gamma cannot be 1.5"),
        ("gamma: .nan", "gamma cannot be nan"),
        ("gamma: 0,99", "gamma cannot be '0,99'"),
        ("steps: 1.5", "steps cannot be 1.5"),
        ("seed: true", "seed cannot be True"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("env_kwargs:\n\tsize: 3", "line 2.*indent with spaces"),
        ("- seed", "one `name: value` a line"),
        ("seed: !!bool maybe", "not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (SAMPLE.encode("gbk"), "save as UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(content, message):
    with pytest.raises(ConfigError, match=message):
        gather(None, saved(content), {})


def test_a_missing_file_is_named():
    with pytest.raises(ConfigError, match=r"Cannot read nowhere\.yaml"):
        gather(None, "nowhere.yaml", {})


def _aliased(levels, copies):
    rows = [f"k{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * copies)}]" for level in range(levels)]
    return "\n".join(["k0: &a0 [1]", *rows])


@pytest.mark.parametrize(
    "content",
    [
        "#" * (files.MAX_BYTES + 1),
        "a: " + "[" * 100_000,
        _aliased(levels=12, copies=9),
        _aliased(levels=40, copies=1),
        "a: &a [*a]",
        f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 1000}]",
    ],
    ids=["size", "nesting", "aliases multiply", "aliases nest", "cycle", "aliases of a long text"],
)
def test_files_over_the_limits_are_refused(content):
    with pytest.raises(ConfigError, match="over the limit"):
        files.read_settings(Path(saved(content)))


def test_aliases_within_the_limits_work():
    settings = gather(None, saved("hidden: &widths [8, 8]\nactor_head: *widths"), {}).settings
    assert settings == {"hidden": (8, 8), "actor_head": (8, 8)}


@pytest.mark.parametrize("huge", [{"num_envs": 10**9}, {"rollout_steps": 10**11}, {"history": 10**9}])
def test_a_rollout_over_the_memory_limit_is_refused_before_anything_is_made(huge):
    with pytest.raises(ConfigError, match="GiB, over the limit"):
        tiny_run(**huge)
    assert not Path("runs").exists()


def test_keywords_override_a_file_which_overrides_a_preset():
    file = saved("gamma: 0.5\nseed: 1")
    config = surefoot.Config(**gather("corridor-ppo", file, {"seed": 2}).settings)
    assert (config.seed, config.gamma, config.num_envs) == (2, 0.5, 12)
    assert config.checkpoint_seconds == surefoot.Config().checkpoint_seconds


@pytest.mark.parametrize("config", [{"gamma": 0.5}, surefoot.Config(gamma=0.5)])
def test_a_mapping_or_a_config_stands_for_a_file(config):
    assert gather(None, config, {"seed": 2}).settings == {"gamma": 0.5, "seed": 2}


def test_a_budget_replaces_one_in_other_units():
    settings = gather("corridor-ppo", None, {"steps": 100}).settings
    assert settings["steps"] == 100
    assert "iterations" not in settings


def test_another_algorithm_brings_its_own_update():
    over_preset = gather("corridor-ppo", None, {"algorithm": "trpo"}).settings
    over_file = gather(None, {"algorithm": "ppo", "objective": "clipped", "epochs": 4}, {"algorithm": "a2c"}).settings
    assert not over_preset.keys() & {"objective", "epochs", "shared", "update"}
    assert over_file == {"algorithm": "a2c"}


def test_a_number_of_copies_over_a_preset_leaves_none_for_evaluation_to_make():
    assert "eval_num_envs" not in gather("corridor-ppo", None, {"num_envs": 1}).settings


def test_a_setting_with_no_effect_is_refused_from_a_file_as_from_a_keyword():
    with pytest.raises(ConfigError, match="clip would be ignored"):
        tiny_run(algorithm="a2c", clip=0.1)
    with pytest.raises(ConfigError, match="clip would be ignored"):
        tiny_run(config=saved("algorithm: a2c\nclip: 0.1"))
    with pytest.raises(ConfigError, match="max_kl would be ignored"):
        tiny_run(config=saved("max_kl: 0.1"))


def test_a_keyword_may_make_a_setting_of_the_file_idle():
    assert gather(None, {"eval_episodes": 3, "seed": 1}, {"eval_every": 0}).typed == ["seed", "eval_every"]


def test_written_settings_read_back():
    awkward = {"a": "1e3", "b": "null", "c": "x: #y\n", "月": [1e-8, None, {"on": "no"}], "e": float("inf")}
    settings = {"env_kwargs": awkward | {"f": np.float32(0.5)}, "hidden": (3,), "minibatch_size": None}
    assert gather(None, saved(files.to_yaml(settings)), {}).settings == settings


def test_what_a_run_could_not_store_is_not_taken_for_text():
    file = saved(files.to_yaml({"env_kwargs": {"grid": np.zeros(3)}}))
    with pytest.raises(ConfigError, match="Give env_kwargs again"):
        gather(None, file, {})
    assert gather(None, file, {"env_kwargs": {"grid": 1}}).settings == {"env_kwargs": {"grid": 1}}
