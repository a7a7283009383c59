"""Rigid-body simulation with MuJoCo's MJX."""

import functools
from typing import Any

import jax
import numpy as np

from jaxshim.bench.operations import Array, Random
from jaxshim.bench.programs import make_program_operation, make_unbatched_operation

_ARM_MJCF = """
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.002"><flag contact="disable"/></option>
  <default>
    <joint damping="1" armature="0.1"/>
    <geom type="capsule" size="0.04" fromto="0 0 0 0.02 0 0.18" contype="0" conaffinity="0"/>
    <motor gear="10" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body pos="0 0 0.1"><joint name="shoulder_yaw" axis="0 0 1"/><geom/>
      <body pos="0.02 0 0.18"><joint name="shoulder_pitch" axis="0 1 0"/><geom/>
        <body pos="0.02 0 0.18"><joint name="shoulder_roll" axis="0 0 1"/><geom/>
          <body pos="0.02 0 0.18"><joint name="elbow" axis="0 1 0"/><geom/>
            <body pos="0.02 0 0.18"><joint name="wrist_yaw" axis="0 0 1"/><geom/>
              <body pos="0.02 0 0.18"><joint name="wrist_pitch" axis="0 1 0"/><geom/>
                <body pos="0.02 0 0.18"><joint name="wrist_roll" axis="0 0 1"/><geom/></body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder_yaw"/><motor joint="shoulder_pitch"/><motor joint="shoulder_roll"/>
    <motor joint="elbow"/>
    <motor joint="wrist_yaw"/><motor joint="wrist_pitch"/><motor joint="wrist_roll"/>
  </actuator>
</mujoco>
"""

_LEG_MJCF = """
<body pos="{position}">
  <joint name="{name}_hip"/><geom fromto="0 0 0 -0.1 0 -0.15"/>
  <body pos="-0.1 0 -0.15">
    <joint name="{name}_knee"/><geom fromto="0 0 0 0.1 0 -0.15"/>
    <geom type="sphere" size="0.03" pos="0.1 0 -0.15" contype="1"/>
  </body>
</body>
"""
_HIP_POSITIONS = {
    "front_left": "0.2 0.12 0",
    "front_right": "0.2 -0.12 0",
    "rear_left": "-0.2 0.12 0",
    "rear_right": "-0.2 -0.12 0",
}
_LEGS_MJCF = "".join(_LEG_MJCF.format(name=k, position=v) for k, v in _HIP_POSITIONS.items())
_MOTORS_MJCF = "".join(
    f'<motor joint="{leg}_{joint}"/>' for leg in _HIP_POSITIONS for joint in ("hip", "knee")
)
# Only the feet collide, and only with the floor, which they initially penetrate by about 5 mm.
_QUADRUPED_MJCF = f"""
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.004" solver="Newton" iterations="4" ls_iterations="8"/>
  <default>
    <joint axis="0 1 0" damping="0.5" armature="0.02"/>
    <geom type="capsule" size="0.02" contype="0" conaffinity="0"/>
    <motor gear="5" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom type="plane" size="5 5 0.1" conaffinity="1"/>
    <body pos="0 0 0.325">
      <freejoint/><geom type="box" size="0.22 0.1 0.04"/>
      {_LEGS_MJCF}
    </body>
  </worldbody>
  <actuator>{_MOTORS_MJCF}</actuator>
</mujoco>
"""


@functools.cache
def _load_model(mjcf: str, is_x64_enabled: bool) -> tuple[Any, Any]:
    """Return the MJX model of `mjcf` and its initial data, as concrete arrays even in a trace."""
    import mujoco
    from mujoco import mjx

    model = mujoco.MjModel.from_xml_string(mjcf)
    with jax.ensure_compile_time_eval(), jax.enable_x64(is_x64_enabled):
        return mjx.put_model(model), mjx.make_data(model)


def _simulate_robot(mjcf: str, angles: jax.Array, controls: jax.Array) -> Any:
    """Return the positions and velocities after one step for each row of `controls`."""
    from mujoco import mjx

    model, data = _load_model(mjcf, jax.enable_x64.value)

    def run_step(data: Any, control: jax.Array) -> Any:
        return mjx.step(model, data.replace(ctrl=control)), None

    data = data.replace(qpos=data.qpos.at[-len(angles) :].set(angles))
    data, _ = jax.lax.scan(run_step, data, controls)
    return data.qpos, data.qvel


def _make_rollouts(
    angle_scale: float, random: Random, joint_count: int, step_count: int
) -> tuple[Array, Array]:
    """Return the initial joint angles, and the controls of each step."""
    return angle_scale * random(1, joint_count)[:, 0], np.tanh(random(step_count, joint_count))


_simulate_arm = functools.partial(_simulate_robot, _ARM_MJCF)
_make_arm_rollouts = functools.partial(_make_rollouts, 0.5)

ARM = make_program_operation("mjx_arm", _simulate_arm, _make_arm_rollouts, needs="mujoco.mjx")
ONE_ARM = make_unbatched_operation(
    "one_mjx_arm", _simulate_arm, _make_arm_rollouts, needs="mujoco.mjx"
)
QUADRUPED = make_program_operation(
    "mjx_quadruped",
    functools.partial(_simulate_robot, _QUADRUPED_MJCF),
    functools.partial(_make_rollouts, 0.02),
    needs="mujoco.mjx",
)
