"""The transforms, the pane of glass, and the samples that they make."""

import numpy as np
import pytest
import torch
from spheres import make_ball
from support import uniform

from polarcam.models.layers import stokes_planes
from polarcam.polarimetry.polarization import dolp_and_aop
from polarcam.training.polarapp.simulation import _darken_backdrop, pass_through_pane, simulate
from polarcam.training.polarapp.transforms import Similarity


def make_batch(task, synthetic, count=16):
    stokes, normals, cover = make_ball(48)
    label, known = (normals, cover) if task == "normals" else (stokes[..., 0] / 2, np.ones_like(cover))
    arrays = {"stokes": stokes, "label": label, "known": known, "synthetic": synthetic}
    torch.manual_seed(0)
    return {name: torch.tensor(np.array([values] * count)).float() for name, values in arrays.items()}


@pytest.mark.parametrize("turn", [0, 0.3, -2])
@pytest.mark.parametrize("mirror", [1, -1])
def test_turns_and_flips_leave_a_balls_polarization_and_normals_as_they_are(turn, mirror):
    (stokes, normals, _), inner = make_ball(64), np.s_[..., 18:-18, 18:-18]
    stokes, normals = stokes_planes(torch.tensor(stokes)[None]), torch.tensor(normals).permute(2, 0, 1)[None]
    view = Similarity(*torch.tensor([0, 0, turn, mirror, 1.0])[:, None])
    torch.testing.assert_close(view.stokes(stokes, 64)[inner], stokes[inner], atol=2e-4, rtol=0)
    torch.testing.assert_close(view.normals(normals, 64)[inner], normals[inner], atol=5e-3, rtol=0)


def test_a_pane_at_brewsters_angle_reflects_one_polarization_and_loses_no_light():
    scene = stokes_planes(torch.tensor(uniform(0.3, 57, shape=(2, 2))).float()[None])
    passed, reflected = pass_through_pane(scene, scene, torch.tensor(1.5).atan(), torch.tensor(0.5))
    np.testing.assert_allclose(dolp_and_aop(reflected[0, 0, :, 0, :1].T.numpy()), [[1], [0.5 + np.pi / 2]], atol=1e-3)
    torch.testing.assert_close((passed + reflected)[:, :, 0], scene[:, :, 0])


@pytest.mark.parametrize("task", ["normals", "transmission"])
def test_simulated_light_is_physical(task):
    s0, s1, s2 = simulate(make_batch(task, synthetic=1), task, 32, (0, 0)).clean.unbind(4)
    assert torch.all((s1.hypot(s2) <= 1.01 * s0 + 1e-5) | (s0 > 1))  # clipping is not physical


def test_glass_only_adds_light_and_a_scene_without_it_is_its_own_label():
    sample = simulate(make_batch("transmission", synthetic=1), "transmission", 32, (0, 0))
    unclipped, has_glass = sample.clean[..., 0].amax(dim=3, keepdim=True) < 0.9, sample.has_glass > 0
    reflected = (sample.clean[..., 0] / 2 - sample.label) * unclipped
    assert reflected.min() > -1e-5
    assert reflected[has_glass].amax(dim=(1, 2, 3)).median() > 0.01
    assert reflected[~has_glass].max() < 1e-5


def test_the_users_pictures_get_no_noise_and_no_glass():
    sample = simulate(make_batch("transmission", synthetic=0), "transmission", 32, (20, 20))
    torch.testing.assert_close(sample.noisy[..., 0] / 2, sample.label)
    assert not sample.has_glass.any()


def test_a_dark_backdrop_leaves_the_surfaces_as_they_are():
    torch.manual_seed(0)
    scene, cover = torch.ones(64, 3, 3, 2, 2), torch.eye(2).expand(64, 1, 2, 2)
    darkened = _darken_backdrop(scene, cover)
    assert darkened[..., 0, 0].eq(1).all()
    assert 0.1 < darkened[:, 0, 0, 0, 1].le(0.3).float().mean() < 0.4
