"""Draws cartoon faces from heritable traits. No real face is involved."""

import numpy as np

TRAITS = 15


def draw_faces(
    traits: np.ndarray,
    age: np.ndarray,
    female: np.ndarray,
    size: int,
    random: np.random.RandomState,
) -> np.ndarray:
    """uint8 RGB, N×size×size×3. Traits are about standard normal; age runs from 0 to 1.

    Background, clothes, light, position and smile change from one picture to the next.
    """
    count = len(traits)
    bounded = np.tanh(traits / 1.5).astype(np.float32)
    skin, hair, iris = (bounded[:, None, None, start : start + 3] for start in (0, 3, 6))
    width, eye_gap, eye_size, nose, mouth, hairline = bounded[:, 9:, None, None].swapaxes(0, 1)
    age, female = (values.astype(np.float32)[:, None, None] for values in (age, female))

    def noise(*shape: int) -> np.ndarray:
        return random.uniform(-1, 1, (count, *shape)).astype(np.float32)

    axis = np.linspace(-1, 1, size, dtype=np.float32)
    x, y = axis + 0.05 * noise(1, 1), axis[:, None] + 0.05 * noise(1, 1)
    canvas = np.broadcast_to(0.5 + 0.5 * noise(1, 1, 3), (count, size, size, 3)).copy()

    def ellipse(
        colour: np.ndarray | float,
        left: np.ndarray,
        up: np.ndarray,
        wide: np.ndarray | float,
        tall: np.ndarray | float,
    ) -> None:
        distance = np.hypot(left / wide, up / tall)
        cover = np.clip((1 - distance) * np.minimum(wide, tall) * size / 2 + 0.5, 0, 1)
        canvas[...] += cover[..., None] * (colour - canvas)

    grey = np.clip(age - 0.6, 0, 1)[..., None]
    hair_colour = (0.4 + 0.4 * hair) * (1 - grey) + 0.8 * grey
    skin_colour = 0.62 + 0.3 * skin
    face_width = 0.55 + 0.13 * width
    eyes, eye_radius = np.abs(x) - 0.25 - 0.08 * eye_gap, 0.15 + 0.05 * eye_size
    ellipse(0.5 + 0.5 * noise(1, 1, 3), x, y - 1.2, 0.95, 0.5)
    ellipse(hair_colour, x, y + 0.3 - 0.25 * female, face_width + 0.15, 0.6 + 0.25 * female)
    ellipse(skin_colour, x, y - 0.15 - 0.06 * hairline, face_width, 0.6 + 0.1 * age)
    ellipse(1.0, eyes, y, eye_radius, 0.8 * eye_radius)
    ellipse(0.4 + 0.4 * iris, eyes, y, 0.7 * eye_radius, 0.7 * eye_radius)
    ellipse(0.7 * skin_colour, x, y - 0.27, 0.09 + 0.05 * nose, 0.1 + 0.04 * age)
    ellipse(0.25, x, y - 0.53, 0.22 + 0.11 * mouth, 0.06 + 0.03 * noise(1, 1))
    canvas = canvas * (0.9 + 0.2 * noise(1, 1, 1)) + 0.03 * noise(size, size, 3)
    return (255 * canvas.clip(0, 1)).round().astype(np.uint8)
