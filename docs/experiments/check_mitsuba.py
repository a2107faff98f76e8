"""Compares the training scenes' physics with Mitsuba 3: `pip install mitsuba`, then run this file."""

import mitsuba as mi
import numpy as np

from polarcam.polarimetry.polarization import dolp_and_aop
from polarcam.polarimetry.stokes import Floats
from polarcam.training.data.shading import emitted, mirrored
from polarcam.training.data.surfaces import ELLIPSOID, solid

SIDE = 48
mi.set_variant("scalar_spectral_polarized")


def rendered(material: dict[str, object]) -> Floats:
    """A ball under even, unpolarized light, from so far that the view is orthographic."""
    film = {"type": "hdrfilm", "width": SIDE, "height": SIDE, "rfilter": {"type": "box"}}
    view = mi.ScalarTransform4f().look_at([0, 0, 200], [0, 0, 0], [0, 1, 0])
    scene = {
        "type": "scene",
        "integrator": {"type": "stokes", "nested": {"type": "path", "max_depth": 2}},
        "sensor": {"type": "perspective", "fov": np.degrees(2 / 200), "to_world": view, "film": film},
        "light": {"type": "constant"},
        "ball": {"type": "sphere", "bsdf": material},
    }
    return np.array(mi.render(mi.load_dict(scene), spp=256))[..., 4::3][..., :3]  # green of S0, S1 and S2


axis = (np.arange(SIDE, dtype=np.float32) + 0.5) * 2 / SIDE - 1
_, normals, _ = solid(*np.meshgrid(axis, -axis), ELLIPSOID, np.eye(3), 0.01)
ring = (np.hypot(*np.meshgrid(axis, axis)) < 0.9) & (normals[2] < 0.93)
index = {"int_ior": 1.5, "ext_ior": 1.0}
for name, material, ours in (
    ("Gloss", {"type": "dielectric", "specular_transmittance": 0.0, **index}, mirrored(normals, 1.5)),
    ("Metal", {"type": "conductor", "eta": 1.2, "k": 3.0}, mirrored(normals, 1.2 + 3j)),
    ("Body", {"type": "pplastic", "specular_reflectance": 0.0, **index}, emitted(normals, 1.5)),
):
    (dolp, aop), (their_dolp, their_aop) = dolp_and_aop(ours[:, ring].T), dolp_and_aop(rendered(material)[ring])
    turn = np.degrees(np.arcsin(np.abs(np.sin(aop - their_aop))))
    gap = np.abs(dolp - their_dolp).mean()
    print(f"{name}: DoLP up to {dolp.max():.2f} differs by {gap:.4f}, and AoP by {turn.mean():.2f} degrees")
