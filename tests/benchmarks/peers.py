"""rejax's or RLtools' side of the benchmark. RLtools needs a process without torch."""

import json
import sys
from contextlib import redirect_stdout

from tests.benchmarks.pacing import Pacer
from tests.benchmarks.workloads import WORKLOADS

STEPS_IN_A_CALL = 200


def run_rejax(workload, settings):
    import jax
    import rejax

    options = {
        "env": workload.env_id,
        "num_envs": workload.num_envs,
        "learning_rate": settings["learning_rate"],
        "gamma": settings["gamma"],
        "agent_kwargs": {"activation": settings["activation"]},
    }
    steps = workload.num_envs * settings.get("num_steps", 1)
    if workload.algo == "ppo":
        options["agent_kwargs"]["hidden_layer_sizes"] = settings["hidden_sizes"]
        algorithm = rejax.PPO.create(
            num_steps=settings["num_steps"],
            num_epochs=settings["update_epochs"],
            num_minibatches=steps // settings["minibatch_size"],
            gae_lambda=settings["gae_lambda"],
            ent_coef=settings["ent_coef"],
            max_grad_norm=settings["max_grad_norm"],
            **options,
        )
    else:
        algorithm = rejax.SAC.create(
            hidden_layer_sizes=settings["hidden_sizes"],
            batch_size=settings["batch_size"],
            buffer_size=2048,  # its time grows with the size, as it copies the buffer at each step
            fill_buffer=settings["learning_starts"],
            **options,
        )
    turns = -(-STEPS_IN_A_CALL // steps)
    train = jax.jit(
        lambda s: jax.lax.fori_loop(0, turns, lambda _, s: algorithm.train_iteration(s), s)
    )
    state, pacer = (
        algorithm.init_state(jax.random.PRNGKey(0)),
        Pacer(settings.get("learning_starts", 0)),
    )
    while True:
        state = jax.block_until_ready(train(state))
        pacer.round_ended(int(state.global_step))


def run_rltools(workload, settings):
    import gymnasium as gym
    import rltools

    def make_env():
        return gym.wrappers.RescaleAction(gym.make(workload.env_id), -1, 1)

    width, size = settings["hidden_sizes"][0], settings["batch_size"]
    trainer = rltools.SAC(
        make_env,
        enable_evaluation=False,
        interface_name=f"benchmark_{width}",
        ACTOR_BATCH_SIZE=size,
        CRITIC_BATCH_SIZE=size,
        ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width,
        N_WARMUP_STEPS=settings["learning_starts"],
        STEP_LIMIT=1_000_000,
        OPTIMIZER_ALPHA=settings["learning_rate"],
    )
    state, pacer = trainer.State(0), Pacer(settings["learning_starts"])
    for step in range(1, 1_000_000):
        state.step()
        pacer.round_ended(step)


if __name__ == "__main__":
    name, side, _, settings = sys.argv[1:]
    with redirect_stdout(sys.stderr):
        {"rejax": run_rejax, "rltools": run_rltools}[side](WORKLOADS[name], json.loads(settings))
