"""When a run looks at its policy, what counts as reaching the target, and where the score comes from."""

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Walk
from envs_tools import open_batch, untrained
from helpers import TINY

import surefoot
from surefoot.training import evidence
from surefoot.training.episodes import Played, play
from surefoot.training.evaluator import Evaluator, Record
from surefoot.training.journal import Journal


class Lottery(gym.Env):
    """Five steps, of which the last pays 1, or `loss` with a chance of `risk`, whatever the policy does."""

    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, risk=0.0, loss=-50.0, log=None):
        self.risk, self.loss, self.log = risk, loss, {"seeds": [], "steps": 0} if log is None else log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.log["seeds"].append(seed)
        self.time = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.time += 1
        self.log["steps"] += 1
        prize = self.loss if self.np_random.random() < self.risk else 1.0
        return np.zeros(4, np.float32), prize * (self.time == 5), self.time == 5, False, {}


def train(env, **settings):
    return surefoot.train(env, quiet=True, **TINY | settings)


def test_the_bound_is_the_one_worked_by_hand():
    returns = np.array([8.0, 12.0] * 8)  # mean 10, variance 4
    assert evidence.lower_bound(returns, np.inf) == pytest.approx(10 - 2.5 * np.sqrt(4 * (1 / 16 + 1 / 100)))
    with_failure = 10 - 17 / 17 - 2.5 * np.sqrt((4 + 17**2 / 17) * (1 / 16 + 1 / 100))
    assert evidence.lower_bound(returns, -7) == pytest.approx(with_failure)


def test_a_thin_margin_takes_more_episodes_and_none_is_never_enough():
    returns = np.array([8.0, 12.0] * 4)
    needed = [evidence.episodes_needed(returns, 0, target, least=16) for target in (0, 8.5, 9, 10)]
    assert needed[0] == 16 < needed[1] < needed[2]
    assert needed[3] is None


def test_the_best_possible_score_can_be_confirmed():
    assert evidence.episodes_needed(np.full(8, 500.0), 20, 500, least=16) == evidence.MOST_EPISODES


def test_a_confirmed_target_is_reached_on_fresh_episodes():
    """Policies that score 315 but sometimes fall, at every rate: few of those that pass then miss 300."""
    rng, outcomes = np.random.default_rng(0), []
    for risk in rng.uniform(0, 0.2, 1500):
        episodes = np.where(rng.random(400) < risk, rng.uniform(-100, 200, 400), rng.normal(315, 2, 400))
        count = 8
        while (needed := evidence.episodes_needed(episodes[:count], 0, 300, least=16)) not in (None, count):
            count = needed
        if needed:
            outcomes.append(episodes[-100:].mean() >= 300)
    assert len(outcomes) > 50
    assert np.mean(outcomes) > 0.97


def test_early_ends_in_training_are_held_against_all_but_a_policy_that_always_survives():
    record = Record().with_episodes([20.0, 480.0, 500.0], [20, 500, 500])

    def worst(returns, lengths):
        return record.worst(Played(np.array(returns), np.array(lengths), 0, 0, None), time_limit=500)

    assert worst([500, 500], [500, 500]) == 480
    assert worst([500, 499], [500, 500]) == worst([400, 400], [400, 400]) == 20


def test_a_lucky_evaluation_does_not_stop_the_run():
    run = train(lambda: Lottery(risk=0.05), target=0.5, steps=1500, eval_every=64)  # the true mean is -1.55
    assert any(row.get("eval_episodes", 0) > 8 for row in run.metrics), "no first look was lucky"
    assert (run.summary["stopped_by"], run.solved, run.steps) == ("budget", False, 1500)


def test_a_true_target_stops_the_run():
    run = train(Lottery, target=0.5, steps=100_000)
    assert (run.summary["stopped_by"], run.solved, run.score) == ("target", True, 1.0)
    assert run.metrics[-1]["eval_episodes"] >= 16
    assert run.steps < 1000


def test_evaluation_is_a_small_share_and_is_not_in_the_budget():
    training, evaluation = {"seeds": [], "steps": 0}, {"seeds": [], "steps": 0}
    run = train(lambda: Lottery(log=training), eval_env=lambda: Lottery(log=evaluation), steps=6000, score_episodes=0)
    assert training["steps"] == run.steps == 6000
    assert 0 < evaluation["steps"] < 0.12 * 6000


def test_the_score_has_seeds_of_its_own():
    log = {"seeds": [], "steps": 0}
    run = train(lambda: Lottery(log=log), steps=256, eval_every=100, eval_episodes=3, score_episodes=7)
    seeds = [seed for seed in log["seeds"] if seed is not None]
    assert len(seeds) == len(set(seeds))
    assert run.summary["score_episodes"] == 7
    assert {row["eval_episodes"] for row in run.metrics if "eval_episodes" in row} == {3}


def test_a_look_that_chose_nothing_counts_toward_the_score():
    log = {"seeds": [], "steps": 0}
    run = train(Lottery, eval_env=lambda: Lottery(risk=0.5, log=log), steps=40, out="run")
    assert (run.metrics[-1]["eval_episodes"], run.summary["score_episodes"], log["steps"]) == (4, 10, 50)
    assert surefoot.resume("run", env=Lottery, eval_env=lambda: Lottery(risk=0.5), quiet=True).score == run.score


def test_a_few_episodes_leave_the_rest_of_many_copies_as_they_are():
    with open_batch(Walk, 4) as few, open_batch(Walk, 300) as many:
        _, network, policy = untrained(few.facts)
        next(many.random_walk(seed=0))  # which leaves a command for every copy
        expected, played = (play(batch, network, policy, np.arange(4), 100) for batch in (few, many))
        assert played.lengths.tolist() == expected.lengths.tolist()
        assert played.touched.tolist() == [env.steps > 0 for env in many.envs] == [True] * 4 + [False] * 296


def test_thousands_of_copies_do_not_put_off_the_first_look():
    with open_batch(Walk, 1) as batch:
        config, network, _ = untrained(batch.facts, num_envs=4096)
        assert Evaluator(config, network, batch).is_due(Record(mean_length=100), steps=100_000)


def test_the_best_checkpoint_has_the_best_evaluation_mean():
    run = train(lambda: Lottery(risk=0.5), steps=1000, eval_every=100, eval_episodes=30)
    looks = {row["steps"]: row["eval_return"] for row in run.metrics if "eval_return" in row}
    assert len(set(looks.values())) > 3
    assert looks[run.summary["best_steps"]] == max(looks.values())


def test_the_score_is_that_of_eval_env():
    run = train(Lottery, eval_env=lambda: Lottery(risk=1, loss=-3), iterations=1)
    assert (run.score, run.metrics[0]["eval_return"], run.metrics[0]["return"]) == (-3, -3, 1)


def test_evaluation_can_be_turned_off():
    run = train(Lottery, steps=1000, eval_every=0)
    assert not any("eval_return" in row for row in run.metrics)
    assert run.score == 1
    with pytest.raises(surefoot.SurefootError, match="A target needs evaluation"):
        train(Lottery, target=1, eval_every=0)


class Gamble(Lottery):
    """Each of five steps pays the action, and the last also pays much noise that depends on the seed alone."""

    def step(self, action):
        observation, _, over, *rest = super().step(action)
        return observation, action + over * self.np_random.normal(0, 50), over, *rest


@pytest.mark.parametrize(
    ("last", "best", "steps", "wins"), [(1, 0, 9000, True), (0, 1, 9000, False), (1, 0, 90, False)]
)
def test_a_rematch_on_common_seeds_sees_through_a_lucky_look_if_the_run_can_afford_it(last, best, steps, wins):
    with open_batch(Gamble, 4) as batch:
        config, network, policy = untrained(batch.facts)
        always = [policy._replace(weights=policy.weights | {"actor.output.bias": bias}) for bias in np.eye(2) * 99]
        evaluator = Evaluator(config, network, batch)
        record, look = evaluator.evaluate(Record(mean_length=5), always[last], steps)
        won = evaluator.rematch(record, always[last], look, always[best], look.returns.mean() + 20, steps)
    assert (won is not None) == wins


def test_the_last_policy_is_kept_if_an_earlier_look_was_only_lucky():
    run = train(lambda: Lottery(risk=0.5), steps=2000, eval_every=100, eval_episodes=4)
    looks = [row["eval_return"] for row in run.metrics if "eval_return" in row]
    assert looks[-1] < max(looks)
    assert run.summary["best_steps"] == 2000


def test_so_it_is_if_the_minutes_run_out_during_the_last_look(monkeypatch):
    looked_at, evaluate = [0], Evaluator.evaluate

    def noted(self, record, policy, steps):
        looked_at.append(steps)
        return evaluate(self, record, policy, steps)

    monkeypatch.setattr(Evaluator, "evaluate", noted)
    monkeypatch.setattr(Journal, "seconds", property(lambda _: 60.0 * (looked_at[-1] >= 2000)))
    run = train(lambda: Lottery(risk=0.5), minutes=1, eval_every=100, eval_episodes=4)
    looks = [row["eval_return"] for row in run.metrics if "eval_return" in row]
    assert looks[-1] < max(looks)
    assert run.summary["best_steps"] == run.steps


def test_failures_in_a_rehearsal_lower_a_lucky_looks_merit_as_far_as_the_target():
    with open_batch(Lottery, 4) as batch, open_batch(lambda: Lottery(risk=0.5), 4) as rehearsal:
        config, network, policy = untrained(batch.facts, target=0.5)
        _, look = Evaluator(config, network, batch, rehearsal).evaluate(Record(mean_length=5), policy, 9000)
    assert (look.returns.mean(), look.confirmed, look.merit) == (1, False, 0.5)


def test_a_look_that_fails_its_test_in_gymnasium_has_the_same_floor():
    with open_batch(lambda: Lottery(risk=0.3), 4) as batch:
        config, network, policy = untrained(batch.facts, target=0.99, eval_episodes=1)
        evaluator = Evaluator(config, network, batch)
        looks = [evaluator.evaluate(Record(evaluations=n, mean_length=5), policy, 9000)[1] for n in range(5)]
    failed = [look for look in looks if len(look.returns) > 1]
    assert {(look.returns.mean() < 0.99, look.confirmed, look.merit) for look in failed} == {(True, False, 0.99)}
