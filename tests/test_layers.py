"""A change over a run, a preset or a file drops what followed from the old value, and nothing that was chosen."""

from pathlib import Path

import pytest
from envs_own import Spot

from surefoot.config.files import read_config, to_yaml
from surefoot.config.layers import gather
from surefoot.config.relevance import effective_settings
from surefoot.errors import ConfigError
from surefoot.studies.plan import make_plan
from surefoot.studies.variants import choices_of
from surefoot.training.resuming import resumed_request
from surefoot.training.setup import prepare
from surefoot.training.view import View

FILE = Path("config.yaml")
PENDULUM, CARTPOLE = {"env": "Pendulum-v1", "steps": 1000}, {"env": "CartPole-v1"}
WALKER = {"env": "BipedalWalker-v3"}
LINEAR = PENDULUM | {"learning_rate_schedule": "linear"}
LONGER = {"env_kwargs": {"max_episode_steps": 800}}


def settled(request, callback=None):
    """What a run would record. Nothing is trained."""
    request = request._replace(settings=request.settings | {"workers": 0})
    with prepare(request, View(), callback, 0.0) as setup:
        return effective_settings(setup.config, bool(setup.facts.actions.bounded))


def trained(preset=None, config=None, **keywords):
    return settled(gather(preset, config, keywords))


def record(**keywords):
    FILE.write_text(to_yaml(trained(**keywords)))


def resumed(**changes):
    return settled(resumed_request(Path(), None, changes, trusted=True))


ON_RESUMING_TOO = [
    (PENDULUM, {}),
    (PENDULUM, {"gamma": 0.5}),
    (PENDULUM, {"gamma": 0.997}),
    (PENDULUM, {"aid_steps": None}),
    (PENDULUM, {"learning_rate": 1e-5}),
    (PENDULUM, {"gae_lambda": 0.5}),
    (PENDULUM, {"log_std_min": -1}),
    (PENDULUM, {"num_envs": 1}),
    (PENDULUM, {"num_envs": 8}),
    (PENDULUM, LONGER),
    (PENDULUM, {"eval_env": "Pendulum-v1"}),
    (PENDULUM, {"eval_num_envs": 0}),
    (PENDULUM, {"whole_episodes": True}),
    (PENDULUM | {"num_envs": 1}, {"eval_env": "Pendulum-v1"}),
    (PENDULUM | {"num_envs": 32, "backend": "gymnasium"}, {"eval_env": "Pendulum-v1"}),
    (PENDULUM | {"algorithm": "reinforce"}, LONGER),
    (PENDULUM | {"eval_max_steps": 50}, LONGER),
    (PENDULUM | {"early_gamma": 0.9}, {"gamma": 0.95}),
    (PENDULUM | {"critic_learning_rate": 1e-3}, {"learning_rate": 1e-5}),
    (PENDULUM | {"rollout_steps": 64, "eval_num_envs": 2}, {"num_envs": 4}),
]
ONLY_FOR_A_NEW_RUN = [
    (PENDULUM, {"log_std": -3}),
    (PENDULUM, {"activation": "elu"}),
    (PENDULUM, {"shared": True}),
    (PENDULUM, {"trunk": "cascade"}),
    (PENDULUM, {"critic": False}),
    (PENDULUM, {"advantage": "episode_return"}),
    *((PENDULUM, {"algorithm": name}) for name in ("reinforce", "a2c", "trpo")),
    (PENDULUM | {"algorithm": "reinforce"}, {"algorithm": "ppo"}),
    (PENDULUM | {"gamma": 0.997, "reward_floor": 3}, {"algorithm": "a2c"}),
    (PENDULUM | {"noise_floor": 0.01}, {"log_std": -3}),
    (LINEAR, {"steps": 6000}),
    (LINEAR | {"schedule_steps": 1e6}, {"steps": 6000}),
    (LINEAR | {"steps": None, "minutes": 5, "schedule_steps": 1e6}, {"num_envs": 4}),
    (WALKER | {"steps": 1000}, {"steps": 1e6}),
    (WALKER | {"steps": 1e6}, {"steps": 1000}),
    (WALKER | {"steps": 1e6}, {"algorithm": "a2c"}),
    (WALKER | {"steps": 1e6}, {"steps": 6e5}),
    (WALKER | {"steps": 1e6}, {"num_envs": 512}),
    (WALKER | {"steps": 1e6}, {"target": 300}),
    (WALKER | {"steps": 1e6, "objective": "kl_penalty"}, {"steps": 1000}),
    (WALKER | {"steps": 1e6, "adaptive_kl": None}, {"gamma": 0.9}),
    (CARTPOLE, {"steps": 1e6}),
    (CARTPOLE | {"steps": 1e6}, {"steps": 1000}),
    (CARTPOLE | {"steps": 1e6}, {"num_envs": 512}),
    (CARTPOLE | {"steps": 1e6}, {"objective": "kl_penalty"}),
    (CARTPOLE | {"target": None}, {"num_envs": 8}),
    (CARTPOLE, {"env": "Acrobot-v1"}),
    (CARTPOLE, {"steps": 1000}),
    (CARTPOLE, {"eval_every": 0}),
    (CARTPOLE | {"target": 100}, {"steps": 1000}),
    ({"env": Spot, "steps": 1000}, {"env": Spot, "algorithm": "a2c"}),
]


@pytest.mark.parametrize(("first", "changes"), ON_RESUMING_TOO + ONLY_FOR_A_NEW_RUN, ids=str)
def test_a_change_over_a_run_gives_what_typing_it_all_gives(first, changes):
    record(**first)
    expected = trained(**first | changes)
    assert trained(config=FILE, **changes) == expected
    if (first, changes) in ON_RESUMING_TOO:
        assert resumed(**changes) == expected


def test_a_run_that_was_extended_still_knows_what_the_rules_chose():
    record(**CARTPOLE, steps=1000)
    FILE.write_text(to_yaml(resumed(steps=1e6)))
    changed = resumed(learning_rate=1e-4, gae_lambda=0.5, num_envs=4)
    assert (changed["critic_learning_rate"], changed["critic_lambda"], changed["rollout_steps"]) == (None, None, 512)


def test_a_schedule_spans_the_smaller_of_two_budgets():
    assert trained(**LINEAR | {"steps": 1e5, "iterations": 3})["schedule_steps"] == 3 * 1024


def test_a_tilde_that_names_no_user_is_part_of_the_path():
    Path("~no-such-user.yaml").write_text("clip: 0.3")
    assert trained(config="~no-such-user.yaml", **PENDULUM)["clip"] == 0.3


def test_resuming_keeps_the_horizon_and_so_do_minutes():
    record(**LINEAR)
    assert resumed(steps=6000)["schedule_steps"] == 1000
    assert resumed(minutes=30)["schedule_steps"] == 1000
    assert trained(config=FILE, minutes=30, num_envs=4)["schedule_steps"] == 1000
    assert trained("lander-dual-clip", minutes=30)["schedule_steps"] == 600_000
    with pytest.raises(ConfigError, match="Give schedule_steps"):
        trained("corridor-ppo", minutes=30, learning_rate_schedule="linear")


def test_a_rate_holds_for_the_critic_of_a_run_that_started_from_another():
    record(**PENDULUM, critic_warmup=250, learning_rate=5e-4, critic_learning_rate=5e-3)
    assert resumed(learning_rate=1e-5)["critic_learning_rate"] is None


def test_a_callback_moves_a_run_to_gymnasium_unless_the_backend_is_typed():
    pytest.importorskip("envpool")
    record(**PENDULUM)
    assert read_config(FILE)["backend"] == "envpool"
    for changes, backend in (({}, "gymnasium"), ({"backend": "envpool"}, "envpool")):
        for request in (gather(None, FILE, changes), resumed_request(Path(), None, changes, trusted=True)):
            assert settled(request, callback=print)["backend"] == backend


def test_a_comparison_over_a_run_varies_the_discount_from_the_first_step():
    record(**PENDULUM)
    plan = make_plan(choices_of(None, None, {"gamma": [0.5, 0.997]}, None), 1, None, FILE, {})
    assert [(variant.config.gamma, variant.config.early_gamma) for variant in plan.variants] == [
        (0.5, None),
        (0.997, None),
    ]


@pytest.mark.parametrize("changes", [{"critic": False}, {"algorithm": "reinforce"}])
def test_a_preset_with_no_critic_takes_whole_episodes_of_the_length_that_it_meant(changes):
    for preset, length in (("lander-dual-clip", 1000), ("corridor-ppo", 40)):
        found = trained(preset, **changes)
        assert (found["advantage"], found["whole_episodes"], found["rollout_steps"]) == ("reward_to_go", True, length)


def test_a_preset_keeps_what_it_pins_and_aids_added_to_it_fade():
    assert trained("walker-squashed", learning_rate=1e-5)["critic_learning_rate"] == 1e-3
    found = trained("lander-dual-clip", num_envs=1, reward_floor=5)
    assert (found["rollout_steps"], found["eval_num_envs"], found["aid_steps"]) == (256, 0, 250_000)


def test_a_short_file_keeps_what_it_says_even_where_a_rule_would_say_the_same():
    own = PENDULUM | {"early_gamma": 0.99, "critic_learning_rate": 5e-3, "eval_max_steps": 200, "backend": "envpool"}
    own |= {"rollout_steps": 32, "schedule_steps": 1000, "eval_num_envs": 4}
    changes = LONGER | {"gamma": 0.5, "learning_rate": 1e-5, "num_envs": 1, "steps": 6000}
    assert gather(None, own, changes).settings == own | changes


def test_a_presets_run_keeps_its_constant_rate_over_a_larger_budget():
    record(preset="corridor-ppo")
    assert trained(config=FILE, steps=3e5)["learning_rate_schedule"] == "constant"
